"""The ResNet example, against transformers."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from kernelserve.checkpoints import Checkpoint
from tiny_models import EXAMPLES, download

pytestmark = pytest.mark.usefixtures("one_thread")


def test_resnet_50_gives_the_logits_of_transformers(shm_client, address, tmp_path):
    import resnet  # tiny_models has put its folder on the path.

    folder = download("microsoft/resnet-50")
    model = transformers.ResNetForImageClassification.from_pretrained(folder).eval()
    torch.manual_seed(0)
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bicubic")
    with torch.no_grad():
        want = model(images).logits
    pixels = images.permute(0, 2, 3, 1).contiguous()
    program = resnet.build(shm_client, Checkpoint(folder), "float32", most_images=8, side=224)
    torch.testing.assert_close(program.run({"images": pixels})["logits"], want, rtol=0, atol=2e-4)

    np.save(tmp_path / "images.npy", pixels[:1].numpy())
    command = [sys.executable, EXAMPLES / "resnet.py", folder, tmp_path / "images.npy"]
    printed = subprocess.check_output([*command, f"--server={address}"], text=True)
    assert printed.strip() == model.config.id2label[int(want[0].argmax())]

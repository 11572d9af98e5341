"""The families of models, by the model_type in their config."""

from ..model import Model
from .deepseek_v3 import DeepseekV3
from .gemma3 import Gemma3
from .gpt2 import Gpt2
from .gpt_oss import GptOss
from .llama import Llama
from .mamba import Mamba
from .mamba2 import Mamba2
from .mistral import Mistral
from .mixtral import Mixtral
from .qwen2 import Qwen2
from .qwen3 import Qwen3
from .qwen3_moe import Qwen3Moe
from .qwen3_next import Qwen3Next

FAMILIES: dict[str, type[Model]] = {
    "deepseek_v3": DeepseekV3,
    "gemma3_text": Gemma3,
    "gpt2": Gpt2,
    "gpt_oss": GptOss,
    "llama": Llama,
    "mamba": Mamba,
    "mamba2": Mamba2,
    "mistral": Mistral,
    "mixtral": Mixtral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "qwen3_next": Qwen3Next,
}

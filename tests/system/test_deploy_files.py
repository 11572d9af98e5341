"""What can be checked of the chart and the container files with no cluster and no Docker."""

import re
import subprocess

import programs
import pytest
from programs import DEPLOY
from support import PROGRAMS, ROOT

CHART = DEPLOY / "helm/kernelserve"


def render(*settings, **options):
    return programs.run(programs.tool("helm"), "template", "test", CHART, *settings, **options)


def server_flags(manifest):
    return re.findall(r'^ +- "?(--[^"\n]+)', manifest, re.M)


def test_the_server_starts_with_the_charts_flags(tmp_path):
    manifest = render("--values", CHART / "examples/monitored.yaml")
    assert "nvidia.com/gpu: 1" in manifest
    assert "alert: KernelserveBreakerOpen" in manifest
    assert '"uid": "kernelserve"' in manifest

    for folder in ("tls", "tokens"):
        assert f"mountPath: /secrets/{folder}," in manifest
        (tmp_path / folder).mkdir()
    (tmp_path / "tokens/tokens").write_text("a-token-for-the-clients\n")
    (tmp_path / "tokens/admin-tokens").write_text("a-token-for-the-operator\n")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = ("-keyout", "tls.key", "-out", "tls.crt")
    programs.run(programs.tool("openssl"), *request.split(), *files, cwd=tmp_path / "tls")
    (tmp_path / "tls/ca.crt").symlink_to("tls.crt")

    flags = [flag.replace("/secrets", str(tmp_path)) for flag in server_flags(manifest)]
    with programs.server(*flags) as server:
        assert set(re.findall(r"httpGet: \{path: (/\w+)", manifest)) == {"/healthz", "/readyz"}
        for path in ("/healthz", "/readyz"):
            assert programs.fetch(f"http://{server.metrics_address}{path}") == "ok\n"
        assert "error" in programs.kernelctl(server.address, "info", status=1)


def test_a_sidecars_server_keeps_to_loopback():
    manifest = render("--values", CHART / "examples/sidecar.yaml", "--set=gpus=0")
    assert {"--listen=127.0.0.1:50051", "--devices=cpu"} < set(server_flags(manifest))
    assert "name: client" in manifest
    assert "secretName" not in manifest
    assert "nvidia.com/gpu: " not in manifest


@pytest.mark.parametrize("setting", ["security.tlsSecret=", "security.tokenSecret="])
def test_the_chart_leaves_a_server_open_only_if_told_to(setting):
    command = [programs.tool("helm"), "template", "test", CHART, f"--set={setting}"]
    refusal = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "or else security.allowInsecure" in refusal.stderr
    manifest = render(f"--set={setting},security.allowInsecure=true")
    assert "--allow_insecure" in server_flags(manifest)


def test_the_server_starts_with_the_compose_files_flags():
    command = re.search(r"command: \[(.*)\]", (DEPLOY / "compose/compose.yml").read_text())[1]
    with programs.server(*re.findall(r'"(.*?)"', command)) as server:
        assert programs.kernelctl(server.address, "info")["devices"]


def test_every_package_has_the_programs_version():
    version = programs.run(PROGRAMS / "kernelctl", "--version").split()[1]
    assert f"version: {version}\nappVersion: {version}\n" in (CHART / "Chart.yaml").read_text()
    assert f'version = "{version}"' in (ROOT / "client/python/pyproject.toml").read_text()

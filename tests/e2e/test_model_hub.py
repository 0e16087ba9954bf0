"""`--model ORG/NAME`, against a cache and a Hub of our own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import execute

COMMIT = "c" * 40
SIZES = {"num_hidden_layers": 3, "num_attention_heads": 32, "head_dim": 128}
CONFIG = json.dumps({"model_type": "llama"} | SIZES).encode()
ERRORS = {"closed": (403, "GatedRepo"), "absent": (404, "RepoNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, error = ERRORS.get(self.path.split("/")[2], (200, ""))
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", '"0123"')
        self.send_header("Content-Length", str(len(CONFIG)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def describe(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        usual = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }
        yield lambda name, **more: execute("describe", name, env=usual | more, cwd=tmp_path)
        server.shutdown()


def test_a_config_comes_from_the_hub_and_then_from_its_cache(describe):
    offline = describe("acme/tiny@v9", HF_HUB_OFFLINE="1")
    assert offline.status == 2
    assert "its revision 'v9' is not in the cache" in offline.stderr
    assert "HF_HUB_OFFLINE is set" in offline.stderr
    wanted = "Model tiny: llama, read natively\n  3 layers: 32 heads, dim 128, causal\n"
    assert describe("acme/tiny").stdout == wanted
    assert describe(f"hf://acme/tiny@{COMMIT}", HF_HUB_OFFLINE="1").stdout == wanted


@pytest.mark.parametrize("name, cause", [("closed", "is gated"), ("absent", "no such repository")])
def test_a_repository_that_cannot_be_had(describe, name, cause):
    outcome = describe(f"acme/{name}")
    assert outcome.status == 2
    assert f"'acme/{name}' is no file or folder" in outcome.stderr
    assert cause in outcome.stderr


@pytest.mark.parametrize("name", ["here/tiny", "acme/config.json", "./acme/tiny", "a/b/c"])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(describe, tmp_path, name):
    (tmp_path / "here").mkdir()
    outcome = describe(name)
    assert outcome.status == 2
    assert name in outcome.stderr
    assert "No such file" in outcome.stderr

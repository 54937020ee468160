from sandreel.scaffold.needed_hosts import needed_hosts, not_yet_allowed
from tests.support.repos import write

FILES = {
    ".npmrc": "\ufeff@own:registry=https://ada:word@npm.test/x\r\n; registry=https://old.test\r\n",
    "requirements-dev.txt": "--extra-index-url http://pip.test:8080/simple\n# https://no.test\n",
    "pyproject.toml": '[project.urls]\nhome = "https://no.test"\n'
    '[[tool.uv.index]]\nurl = "https://uv.test/simple"\n',
    ".cargo/config.toml": '[registries.own]\nindex = "sparse+https://cargo.test/"\n',
    ".mcp.json": '{"mcpServers": {"a": {"url": "https://mcp.test"}, '
    '"b": {"url": "http://localhost:3000"}}}',
    "opencode.json": "{not JSON",
}


def test_package_sources_and_mcp_servers_are_found_and_other_addresses_are_not(tmp_path):
    write(tmp_path, FILES)
    found = needed_hosts(
        tmp_path, {"GOPROXY": "https://go.test,direct", "HOME_PAGE": "http://no.test"}
    )
    assert found == {
        "go.test": "GOPROXY",
        "npm.test": ".npmrc",
        "pip.test:8080": "requirements-dev.txt",
        "uv.test": "pyproject.toml",
        "cargo.test": ".cargo/config.toml",
        "mcp.test": ".mcp.json",
    }
    assert [*not_yet_allowed(found, ("*.test:443",))] == ["pip.test:8080"]

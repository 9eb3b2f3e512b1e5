from cmux_team.adapters.package_managers import registry_hosts


def test_configured_registries_are_reachable_but_no_proxy_comment_or_git_remote(project, home):
    project.git("remote", "add", "origin", "https://code.example.test/app.git")
    project.write(
        {
            home
            / ".config/pip/pip.conf": "[global]\r\nindex-url = https://me:key@PyPI.example.test/simple\r\n",
            home / ".npmrc": "https-proxy=http://proxy.example.test\n; registry=https://old.example.test\n",
            ".npmrc": "@app:registry=https://npm.example.test\n@own:registry=https://code.example.test/npm\n",
        }
    )
    hosts = registry_hosts(project.team, {"GOPROXY": "https://go.example.test,direct"})
    ours = [host.removesuffix(".example.test") for host in hosts if host.endswith(".example.test")]
    assert ours == ["go", "npm", "pypi"]
    assert "registry.npmjs.org" in hosts

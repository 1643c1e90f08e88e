"""Ephemeral projects on an older kernel, which cannot take a detached mount as a layer."""

import pytest
from lab import AGENT, execute


@pytest.mark.slow
def test_changes_are_applied_with_their_secrets(engine, project):
    project.write("src/.env", "PASSWORD=made-up\n")
    project.expect("src*", "lib*")
    for setting, script in [("ephemeral", "mv src lib"), ("hide_secrets", "! grep made-up lib/.env; echo A=1 >>lib/.env")]:
        engine.run(script, f"--annotation=construct.{setting}=true", project=project)
        [kept] = [line.split()[0] for line in execute([AGENT, "changes"], user=engine.user).lines if str(project) in line]
        execute([AGENT, "apply", kept], user=engine.user)
    assert project.host("ls; cat lib/.env; stat -c %u lib/.env").lines == ["lib", "PASSWORD=made-up", "A=1", "1000"]

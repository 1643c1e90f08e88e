"""Input past a limit gets a quick refusal with little memory, and large input below it works."""

import json
import os

import pytest
from lab import execute
from stress import growth
from stress.subject import Subject

MIB = 1 << 20
# Address space and processor seconds. Passing either kills the runtime, and so fails the test.
CAPS = ["prlimit", f"--as={512 * MIB}", "--cpu=10"]


def capped(bundle, *args):
    return execute([*CAPS, *bundle.argv(*args)], cwd=bundle.path, check=False)


def refusal(bundle, *args):
    result = capped(bundle, *args)
    assert result.code in (1, 255) and len(result.err.splitlines()) == 1 and len(result.err) < 2000, repr(result)[:2000]
    return result.err


def huge(path):
    path.touch()
    os.truncate(path, 64 << 30)


def endless(path):
    path.unlink(missing_ok=True)
    path.symlink_to("/dev/zero")


@pytest.mark.parametrize("spoil", [huge, endless])
def test_a_spec_past_the_size_limit(bundle, spoil):
    spoil(bundle.path / "config.json")
    assert "limit of 8192 KiB" in refusal(bundle, "create", bundle.id)


def test_a_spec_that_is_a_fifo(bundle):
    (bundle.path / "config.json").unlink()
    os.mkfifo(bundle.path / "config.json")
    assert "config.json" in refusal(bundle, "create", bundle.id)


@pytest.mark.parametrize("opening, closing", [("[", "]"), ('{"a":', "}")])
def test_a_spec_past_the_nesting_limit(bundle, opening, closing):
    bundle.spec["unknown"] = "NESTED"
    nested = opening * 50_000 + "0" + closing * 50_000
    text = json.dumps(bundle.spec).replace('"NESTED"', nested)
    # An unknown field is skipped without recursion, until a key in another case has the whole spec read as a tree.
    (bundle.path / "config.json").write_text(text)
    assert capped(bundle, "explain", "--bundle", bundle.path).code == 0
    (bundle.path / "config.json").write_text(text.replace('"hostname"', '"Hostname"'))
    assert "recursion limit" in refusal(bundle, "create", bundle.id)


DENSE = {
    "numbers": lambda spec: spec.update(unknown=[0] * (4 * MIB - 4096)),
    "objects": lambda spec: spec.update(unknown=[{"": 0}] * MIB),
    "mounts": lambda spec: spec["mounts"].extend({"destination": f"/{n}"} for n in range(300_000)),
    "devices": lambda spec: spec["linux"]["resources"]["devices"].extend(
        {"allow": True, "type": "c", "major": 240, "minor": n, "access": "r"} for n in range(100_000)
    ),
    "hidden": lambda spec: spec.update(annotations={"construct.hidden": ",".join(f"/{n}" for n in range(900_000))}),
}


@pytest.mark.parametrize("kind", DENSE)
def test_the_densest_specs_within_the_size_limit_run_or_are_refused(bundle, kind):
    bundle.spec["process"]["args"] = ["true"]
    DENSE[kind](bundle.spec)
    text = json.dumps(bundle.spec, separators=",:")
    assert 4 * MIB < len(text) < 8 * MIB
    (bundle.path / "config.json").write_text(text)
    result = capped(bundle, "run", bundle.id)
    assert result.code == 0 or (result.code == 1 and "limit" in result.err), repr(result)[:2000]


@pytest.mark.parametrize("spoil", [huge, endless])
def test_other_files_past_their_limits(bundle, spoil):
    bundle.start()
    spoil(file := bundle.path / "large")
    assert "limit of 8192 KiB" in refusal(bundle, "exec", "--process", file, bundle.id)
    assert "limit of 1024 KiB" in refusal(bundle, "update", "--resources", file, bundle.id)
    for flags in (["--config", file], ["--set", f"seccomp={file}"]):
        message = refusal(bundle, *flags, "create", "second")
        assert str(file) in message and ("limit of 1024 KiB" in message or spoil is endless)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("hidden = " + "[" * 200_000 + "]" * 200_000, "line 1"),
        ("a" + ".a" * 200_000 + " = 1", "config file"),
        ("".join(f"[profiles.p{n}]\n" for n in range(257)), "limit of 256 profiles"),
        (f'network = "strict"\nallowed_domains = {json.dumps([f"h{n}.test" for n in range(10_001)])}', "10000"),
    ],
    ids=["nested-lists", "nested-tables", "profiles", "domains"],
)
def test_a_config_file_past_a_limit(bundle, text, cause):
    (bundle.path / "config.toml").write_text(text)
    assert cause in refusal(bundle, "--config", "config.toml", "create", bundle.id)


def test_a_seccomp_profile_past_the_kernels_limit(bundle):
    subject = Subject(bundle, ["true"])
    growth.seccomp_rules(subject, 20_000)
    subject.save()
    assert "seccomp" in refusal(bundle, *subject.create)
    assert subject.leftovers() == []


def test_ten_times_the_usual_of_everything_runs(bundle):
    subject = Subject(bundle, "echo $VARIABLE_999; ls /mnt | wc -l")
    for dimension in growth.DIMENSIONS:
        dimension.enlarge(subject, 10 * dimension.usual)
    subject.save()
    assert capped(bundle, "run", "--bundle", subject.path, subject.id).lines == ["value-999", "200"]

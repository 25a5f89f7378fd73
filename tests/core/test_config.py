import json

import pytest
from click.testing import CliRunner

import hcaframe
from hcaframe import ConfigError
from hcaframe.cli import main
from tests.core.rig import VARIANTS

DESIGN_FILE = """\
driver = "connectx"

[options]
firmware = "2.2.231"

[options.connectx5]
cache_line = 128
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HCAFRAME_DRIVER", raising=False)
    return tmp_path


def chosen(*arguments, **keywords):
    with hcaframe.open_device(*arguments, **keywords) as device:
        return device


def test_each_source_beats_the_weaker_ones(folder, monkeypatch):
    assert chosen().variant.name == "connectx5"
    (folder / "pyproject.toml").write_text('[tool.hcaframe]\ndriver = "tavor"')
    assert chosen().variant.name == "tavor"
    (folder / "hcaframe.toml").write_text('driver = "sinai"')
    assert chosen().variant.name == "sinai"
    (folder / "other.toml").write_text('driver = "mlx4"')
    assert chosen(config="other.toml").variant.name == "connectx"
    monkeypatch.setenv("HCAFRAME_DRIVER", "mthca")
    assert chosen(config="other.toml").variant.name == "arbel"
    assert chosen("ConnectX3").variant.name == "connectx3"


def test_the_file_is_found_from_a_folder_below(folder, monkeypatch):
    (folder / "hcaframe.toml").write_text('driver = "sinai"')
    (folder / "tests").mkdir()
    monkeypatch.chdir(folder / "tests")
    assert chosen().variant.name == "sinai"


def test_plain_options_are_for_the_files_driver_and_tables_for_their_variant(folder):
    (folder / "hcaframe.toml").write_text(DESIGN_FILE)
    assert chosen().options.firmware == chosen("mlx4").options.firmware == "2.2.231"
    assert chosen(firmware="2.3.0").options.firmware == "2.3.0"
    assert chosen("connectx3").options.firmware != "2.2.231"
    assert chosen("mlx5").options.cache_line == 128


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        str.upper,
        lambda text: text.replace('"', "'").replace("128", '"128"').replace("_", "-"),
        lambda text: "[tool.hcaframe]\n" + text.replace("[options", "[tool.hcaframe.options"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(folder, respell):
    (folder / "hcaframe.toml").write_bytes(respell(DESIGN_FILE).encode())
    assert (chosen().variant.name, chosen().options.firmware) == ("connectx", "2.2.231")
    assert chosen("mlx5").options.cache_line == 128


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b'driver = "conectx"', r"driver: unknown driver 'conectx'. Did you mean 'connectx'\? Known: arbel"),
        (b"driver = 5", "driver is 5, and must be a string"),
        (b'drivr = "tavor"', "unknown key 'drivr'. Did you mean 'driver'"),
        (b'driver = "tavor"\nDriver = "arbel"', "driver is set twice"),
        (b"driver = tavor", "line 1"),
        (b"[options]\ncache_lin = 64", "Did you mean 'cache_line'"),
        (b'[options]\ncache_line = "wide"', "cache_line of connectx5: 'wide' is not"),
        (b"[options]\ncache_line = 96", "cache_line"),
        (b"[options.conectx5]\ncache_line = 64", r"\[options.conectx5\]: unknown driver"),
        (b'driver = "tavor"\n[options]\nlink_layer = "ethernet"', "link_layer of tavor: .* no Ethernet"),
        (b'[[faults]]\nkind = "dorp"', r"faults\[0\]: .*Did you mean 'drop'"),
        (b'[[faults]]\nkind = "drop"\nprobability = 2', "probability is 2"),
        (b'[[faults]]\nkind = "drop"\nport = 1', "a drop fault takes no `port`"),
        (b'[[faults]]\nkind = "kill"\nseconds = 1', "a kill fault takes no `seconds`"),
        (b'[[faults]]\nkind = "kill"\ndevice = 0', "must be a device or its name"),
        ('driver = "tavor"'.encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * (2 << 20), "larger than"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_a_bad_file_is_named_with_its_key(folder, text, complaint):
    (folder / "hcaframe.toml").write_bytes(text)
    with pytest.raises(ConfigError, match=f"hcaframe.toml: .*{complaint}"):
        chosen()


def test_an_option_takes_the_enum_that_names_its_value():
    assert chosen(link_layer=hcaframe.LinkLayer.ETHERNET).options.link_layer == "ethernet"


def test_options_for_a_misspelt_driver_are_not_dropped_unseen(folder):
    (folder / "hcaframe.toml").write_text(DESIGN_FILE.replace('"connectx"', '"conectx"'))
    with pytest.raises(ConfigError, match="driver: unknown driver 'conectx'"):
        chosen("connectx")


def test_faults_and_seed_come_from_the_file(folder, caplog):
    (folder / "hcaframe.toml").write_text('seed = 7\n[[faults]]\nkind = "fail"\nnth = 3\nstatus = "REM_OP_ERR"')
    device = chosen()
    assert device.fabric.seed == 7
    assert "never fired: fail on any device from message 3" in caplog.text


def test_drivers_lists_every_variant_with_the_options_in_force():
    listing = json.loads(CliRunner().invoke(main, ["drivers", "--json", "-o", "cache_line=128"]).output)
    variants = {variant["name"]: variant for plugin in listing["plugins"] for variant in plugin["variants"]}
    assert set(VARIANTS) <= set(variants)
    assert variants["connectx5"]["options"]["cache_line"]["value"] == 128
    assert "END_PADDING" in variants["connectx5"]["capabilities"]
    assert "selected: connectx5" in CliRunner().invoke(main, ["drivers"]).output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["drivers", "--driver", "mlx6"], "Did you mean 'mlx"),
        (["drivers", "-o", "firmware"], "NAME=VALUE"),
        (["--config", "\x1b[2Jmissing", "drivers"], r"\x1b[2Jmissing: No such file"),
        (["rules", "mr.bonds"], "Did you mean 'mr.bounds'"),
    ],
)
def test_a_mistake_on_the_command_line_gets_a_message(arguments, complaint):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, type(result.exception)) == (2, SystemExit)
    assert complaint in result.output


def test_rules_explains_each_rule_with_its_basis_and_source():
    rules = json.loads(CliRunner().invoke(main, ["rules", "--json"]).output)
    assert len(rules) == len(hcaframe.installed().rules)
    assert all(rule["source"] and rule["fix"] and rule["basis"] in ("documented", "inferred") for rule in rules)
    assert "ibv_reg_mr(3)" in CliRunner().invoke(main, ["rules", "mr.bounds"]).output

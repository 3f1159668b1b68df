"""Configs and options as people really type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from openood_diffnb import DiffNBError
from openood_diffnb.core.options import parse_assignments
from openood_diffnb.detectors.registry import Setup, postprocessor_names
from openood_diffnb.runner.selection import choose_setups


def test_an_untidy_config_reads_as_a_clean_one(tmp_path):
    lines = [
        "postprocessor:  ",
        "\tname:\xa0diffnb",
        "",
        "\tpostprocessor_args:",
        "\t\tguidance: 1e-1",
    ]
    text = "\r\n".join(lines)
    (tmp_path / "my config.yaml").write_bytes(text.encode("utf-8-sig"))
    (setup,) = choose_setups([], [tmp_path / "my config.yaml"], {})
    assert setup.options() == Setup.named("diffnb").options().replace(guidance=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("postprocessor:\n  name: knn\n  name: msp", "line 3: name is given twice"),
        ("postprocessor:\n  name: [knn", "line 2"),
        ("postprocessor: !!python/name:os.getcwd ''", "line 1"),
        ("postprocessor:\n  name: knn\n  aps_mode: true", "unknown option `aps_mode`"),
        ("postprocessor:\n  name: knn\n  postprocessor_args: {k: 1}", "line 3: unknown option `k`"),
        ("postprocessor:\n  name: knn\n  postprocessor_sweep: {K_list: []}", "is empty"),
        ("postprocessor:\n  name: knn\n  postprocessor_sweep: {K_list: [0]}", "line 3: K=0"),
        ("timestep: 3", "no `postprocessor:`"),
        ("postprocesor:\n  name: knn", "line 1: unknown section `postprocesor` .*`postprocessor`"),
        ("postprocessor:\n  name: diffnb\n  postprocessor_args: {guidence: 1}", "mean `guidance`"),
    ],
)
def test_config_errors_name_the_cause(tmp_path, text, message):
    (tmp_path / "c.yml").write_text(text)
    with pytest.raises(DiffNBError, match=message):
        choose_setups([], [tmp_path / "c.yml"], {})[0].options()


@given(st.integers(-5, 300), st.floats(), st.booleans())
def test_options_survive_the_command_line_or_are_refused(repeats, guidance, normalize):
    typed = [f"repeats={repeats}", f"guidance = {guidance!r}", f"diffnb.normalize={normalize}"]
    _, setup = choose_setups(["msp", "diffnb"], [], parse_assignments(typed))
    if 1 <= repeats <= 256 and 0 <= guidance <= 100:
        options = setup.options()
        assert (options.repeats, options.guidance, options.normalize) == (
            repeats,
            guidance,
            normalize,
        )
    else:
        with pytest.raises(DiffNBError, match=r"repeats|guidance"):
            setup.options()


def test_a_set_option_leaves_the_search():
    knn, diffnb = choose_setups(
        ["knn", "diffnb"], [], {"lead_power": "2", "diffnb.APS_mode": "true"}
    )
    assert knn.searches
    assert list(diffnb.points()) == [{"power": 0.5}, {"power": 1}]


@pytest.mark.parametrize("name", postprocessor_names())
def test_a_packaged_config_gives_every_option_and_a_valid_sweep(name):
    setup = Setup.named(name).assigned({"APS_mode": True})
    assert setup.options().model_dump().keys() == setup.args.keys() - {"precision", "compile"}

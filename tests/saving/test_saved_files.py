"""Files from earlier releases, bad files, and failed writes."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved_models import FOLDER, MODELS, NEWEST, OWN, SAMPLED, SINCE_VERSION_2, figures

import lmerpy as lp

FILES = [FOLDER / name for name in MODELS | SAMPLED] + [NEWEST / name for name in MODELS | SAMPLED | SINCE_VERSION_2]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_every_version_opens_with_its_recorded_numbers(path):
    found = figures(lp.load(path.with_suffix(".lmerpy"), **OWN.get(path.name, {})))
    for key, values in json.loads(path.with_suffix(".json").read_text()).items():
        assert_allclose(found[key], values, rtol=1e-5, atol=1e-9, err_msg=key)


def test_a_fresh_process_predicts_without_a_fitter_or_a_sampler(slopes, tmp_path):
    lp.save(slopes, tmp_path / "fit")
    script = (
        "import sys, lmerpy as lp; fit, _ = map(lp.load, sys.argv[1:]); print(lp.predict(fit).sum());"
        "assert not {'statsmodels', 'pymc'} & sys.modules.keys()"
    )
    arguments = [sys.executable, "-c", script, tmp_path / "fit", FOLDER / "stan_lmer.lmerpy"]
    assert float(subprocess.check_output(arguments, timeout=100)) == pytest.approx(lp.predict(slopes).sum(), rel=1e-12)


def members(name):
    with zipfile.ZipFile(FOLDER / f"{name}.lmerpy") as archive:
        return {each: archive.read(each) for each in archive.namelist()}


def zipped(path, parts, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def edited(path, change, name="lmer"):
    parts = members(name)
    change(document := json.loads(parts["fit.json"]))
    return zipped(path, parts | {"fit.json": json.dumps(document)})


def test_foreign_files(tmp_path):
    for content in (b"", b"a,b\n1,2\n", pickle.dumps({"a": 1})):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(lp.SavedFitError, match="not a fit that save"):
            lp.load(tmp_path / "other")
    with pytest.raises(lp.SavedFitError, match="zip file, but not a fit"):
        lp.load(zipped(tmp_path / "other", {"a.txt": "a"}))
    with pytest.raises(FileNotFoundError):
        lp.load(tmp_path / "absent")


def test_truncation_and_flipped_bytes_never_give_other_numbers(tmp_path):
    whole, path = (FOLDER / "lmer.lmerpy").read_bytes(), tmp_path / "fit"
    expected = lp.fitted(lp.load(FOLDER / "lmer.lmerpy"))
    for place in range(5, len(whole), 37):
        path.write_bytes(whole[:place])
        with pytest.raises(lp.SavedFitError, match="truncated"):
            lp.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            found = lp.fitted(lp.load(path))
        except lp.SavedFitError:
            continue
        assert found.equals(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3), "version 3 of the format.*Upgrade"),
        (lambda d: d.update(kind="os.system"), "kind of fit"),
        (lambda d: d.pop("model"), "lacks 'model'"),
        (lambda d: d["model"].update(coefficients=[1.0]), r"shape \(1,\)"),
        (lambda d: d["model"].update(sigma=-1), "out of range"),
        (lambda d: d["model"].update(names=["a", "b"]), "other coefficients"),
        (lambda d: d["data"]["index"].update(range=[0, 10**15, 1]), "differ in number"),
        (lambda d: d["data"]["columns"][1].__setitem__(1, d["data"]["columns"][0][1]), "values of the fixed effects"),
        (lambda d: d["design"].update(formula="Reaction ~ Days + (1 | Subject)"), "names of the effects"),
        (lambda d: d["design"].update(formula="Reaction ~ eval('1')"), "cannot call eval"),
    ],
)
def test_inconsistent_files(change, message, tmp_path):
    with pytest.raises(lp.SavedFitError, match=message):
        lp.load(edited(tmp_path / "fit", change))


def test_sizes_are_checked_and_objects_refused(tmp_path):
    for description, shape in (("<f8", (10**14,)), ("|O", (1,))):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": description, "fortran_order": False, "shape": shape})
        with pytest.raises(lp.SavedFitError, match="does not hold the numbers"):
            lp.load(zipped(tmp_path / "fit", members("lmer") | {"arrays/0.npy": header.getvalue() + bytes(8)}))
    with pytest.raises(lp.SavedFitError, match="compressed"):
        lp.load(zipped(tmp_path / "fit", members("lmer"), zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file(failure, slopes, tmp_path, monkeypatch):
    def fail(descriptor):
        raise failure

    (tmp_path / "fit").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        lp.save(slopes, tmp_path / "fit")
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("fit", b"earlier")]


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_saving_again_keeps_the_mode_the_link_and_the_bytes(slopes, tmp_path):
    slopes.save(tmp_path / "fit")
    first = (tmp_path / "fit").read_bytes()
    (tmp_path / "fit").chmod(0o600)
    (tmp_path / "link").symlink_to("fit")
    slopes.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "fit").stat().st_mode & 0o777, (tmp_path / "fit").read_bytes()) == (0o600, first)
    with pytest.raises(FileNotFoundError, match="absent/fit"):
        slopes.save(tmp_path / "absent" / "fit")

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csi_feedback.bits import pack, unpack
from csi_feedback.codebook import ETypeII, legal_codebooks
from csi_feedback.data.reading import read_csi
from csi_feedback.geometry import Geometry
from csi_feedback.kpis import best_mix, codebook_at, transmit
from csi_feedback.samples import csi_samples, unit_norm
from nwdaf_ml.errors import InputError
from tests.csi_feedback.training import noise, similarity
from tests.support.data import data_path

PANEL = Geometry(8, 2)
# The payloads that follow from TS 38.212 Table 6.3.2.1.2-1A, for ranks 1 to 4.
PAYLOADS = {
    1: [62, 113, 100, 111],
    2: [91, 169, 156, 167],
    3: [111, 207, 187, 207],
    4: [168, 319, 299, 319],
    5: [225, 431, 471, 511],
    6: [279, 539, 527, 567],
    7: [243, 467],
    8: [328, 635],
}
REFERENCE_SGCS = {1: 0.710, 2: 0.764, 3: 0.790, 4: 0.843, 5: 0.857, 6: 0.879}


@pytest.mark.parametrize("combination", PAYLOADS)
def test_reports_have_the_standard_payload(combination):
    for rank, bits in enumerate(PAYLOADS[combination], 1):
        report = ETypeII(combination, PANEL, 13, rank).encode(unit_norm(noise(2, rank, 13, 32)))
        assert report.shape == (2, bits)


@pytest.mark.parametrize("combination", REFERENCE_SGCS)
def test_the_codebook_is_as_strong_as_the_reference(combination):
    samples = read_csi(data_path("csi/reference-uma.npy"))
    sgcs = transmit(ETypeII(combination, PANEL, 13), samples).sgcs.mean()
    assert sgcs == pytest.approx(REFERENCE_SGCS[combination], abs=0.005)


@pytest.mark.parametrize(
    ("panel", "rank", "count"), [((8, 2), 2, 8), ((4, 4), 1, 8), ((8, 2), 3, 6), ((6, 2), 1, 6)]
)
def test_six_beams_need_32_ports_and_at_most_rank_2(panel, rank, count):
    legal = legal_codebooks(Geometry(*panel), 13, rank)
    assert [codebook.combination for codebook in legal] == list(range(1, count + 1))
    if count == 6:
        with pytest.raises(InputError, match="only with 32 ports and up to rank 2"):
            ETypeII(7, Geometry(*panel), 13, rank)


def test_no_legal_setting_or_mix_beats_the_baseline(uma):
    samples = uma.select(slice(128))
    scores = {n: transmit(ETypeII(n, PANEL, 13), samples).sgcs.mean() for n in (4, 5, 6, 7)}
    baseline = codebook_at(240, PANEL, samples).sgcs.mean()
    assert baseline >= np.interp(240, [168, 243], [scores[4], scores[7]]) - 1e-9
    assert baseline > np.interp(240, [225, 279], [scores[5], scores[6]]) + 0.003


def test_a_mix_skips_settings_that_do_not_pay():
    points = {"a": (60, 0.7), "poor": (100, 0.71), "b": (140, 0.9), "worse": (200, 0.8)}
    assert best_mix(points, 100) == {"a": 0.5, "b": 0.5}
    assert best_mix(points, 30) == {"a": 1}
    assert best_mix(points, 170) == best_mix(points, 500) == {"b": 1}


def test_a_precoder_of_the_codebook_is_reported_without_loss():
    """Built from the formulas of TS 38.214 clause 5.2.2.2.5, not from the decoder."""

    def beam(m1, m2):
        across, up = np.arange(8) * m1 / 32, np.arange(2) * m2 / 8
        return np.exp(2j * np.pi * np.add.outer(across, up)).ravel()

    def tone(n):
        return np.exp(2j * np.pi * n * np.arange(13) / 13)[:, None]

    first = tone(0) * beam(5, 2) + 0.25j * tone(3) * beam(17, 6)
    second = 0.5 * np.exp(3j * np.pi / 8) * tone(0) * beam(5, 2)
    precoder = unit_norm(np.hstack([first, second]))[None, None]
    codebook = ETypeII(1, PANEL, 13)
    assert similarity(codebook.decode(codebook.encode(precoder)), precoder).min() > 0.9999


@given(
    combination=st.integers(1, 6),
    panel=st.sampled_from([(4, 2), (8, 1), (4, 3), (9, 1), (8, 2), (4, 4), (8, 4)]),
    subbands=st.integers(4, 19),
    rank=st.integers(1, 4),
    seed=st.integers(0, 99),
)
@settings(max_examples=40)
def test_any_report_is_a_bit_string_that_decodes_alone(combination, panel, subbands, rank, seed):
    shape = (combination, Geometry(*panel), subbands, rank)
    vectors = unit_norm(noise(3, rank, subbands, shape[1].ports, seed=seed))
    bits = ETypeII(*shape).encode(vectors)
    assert bits.shape == (3, ETypeII(*shape).bits)
    assert set(np.unique(bits)) == {0, 1}
    decoded = ETypeII(*shape).decode(bits)
    np.testing.assert_allclose(ETypeII(*shape).decode(bits[1:2]), decoded[1:2], atol=1e-5)
    # A guess would score 1 / ports.
    assert similarity(decoded, vectors).mean() > 1 / shape[1].ports


@given(st.data(), st.lists(st.integers(0, 20), min_size=1, max_size=12))
@settings(max_examples=50)
def test_fields_are_packed_most_significant_bit_first(data, widths):
    values = [data.draw(st.integers(0, 2**width - 1)) for width in widths]
    bits = pack(np.array([values]), widths)
    text = "".join(f"{v:0{width}b}" for v, width in zip(values, widths, strict=True) if width)
    assert "".join(map(str, bits[0])) == text
    assert unpack(bits, widths).tolist() == [values]


def test_a_value_too_large_for_its_field_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        pack(np.array([[1, 4]]), [1, 2])


def test_every_layer_gains_from_a_larger_setting(four_layers):
    samples = four_layers.select(slice(32))
    small, large = (transmit(ETypeII(n, PANEL, 13, 4), samples).sgcs.mean(0) for n in (1, 6))
    assert (large > small + 0.1).all()
    assert (np.diff(large) < 0).all()


def test_subband_phases_do_not_change_the_score(uma):
    vectors = uma.arrays["eigenvectors"][:64]
    turned = vectors * unit_norm(noise(64, 1, 13, 1))
    scores = [transmit(ETypeII(3, PANEL, 13), csi_samples(v)).sgcs for v in (vectors, turned)]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_the_baseline_is_interpolated_and_never_extrapolated(uma):
    samples = uma.select(slice(16))
    at = {bits: codebook_at(bits, PANEL, samples) for bits in (40, 62, 111, 130, 168, 320)}
    # On these samples the 279 bits of setting 6 do better than the 328 of setting 8.
    assert [scores.bits for scores in at.values()] == [62, 62, 111, 130, 168, 279]
    np.testing.assert_allclose(at[130].sgcs, (2 * at[111].sgcs + at[168].sgcs) / 3)

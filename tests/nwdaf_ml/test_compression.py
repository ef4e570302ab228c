"""The file format of a change, and pruning."""

import tracemalloc
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from nwdaf_ml.compression import Coding, apply_change, encode_change, pruned
from nwdaf_ml.compression.entropy import SectionReader, deflate, level_sections
from nwdaf_ml.errors import InputError

CODINGS = [
    Coding(ratio=13),
    Coding(ratio=40, bits=8),
    Coding(keep=0.1),
    Coding(keep=0.05, bits=4),
    Coding(bits=4),
    Coding(bits=16),
]


def pair(size, seed=0):
    random = np.random.default_rng(seed)
    base = {name: random.standard_normal((size // 100, 50), np.float32) for name in "ab"}
    moves = {"a": 0.01, "b": 0.03}
    return base, {
        name: tensor + moves[name] * random.standard_normal(tensor.shape, np.float32)
        for name, tensor in base.items()
    }


def flat(weights):
    return np.concatenate([tensor.ravel() for tensor in weights.values()])


@given(arrays(np.int16, st.integers(0, 200), elements=st.integers(-32767, 32767)))
def test_levels_survive_the_entropy_coder(levels):
    reader = SectionReader(deflate(level_sections(levels)), 3 * len(levels) + 8)
    assert reader.levels(len(levels)).tolist() == levels.tolist()
    reader.finish()


@settings(max_examples=40, deadline=None)
@given(st.data(), st.sampled_from(CODINGS), st.sampled_from([np.float32, np.float64]))
def test_what_arrives_and_what_is_left_out_add_up(data, coding, dtype):
    shape = data.draw(array_shapes(min_dims=0, min_side=0, max_side=6))
    tensors = arrays(dtype, shape, elements=st.floats(-100, 100, width=32))
    base = {"w": data.draw(tensors), "count": np.array(1), "running_var": np.ones(2, dtype)}
    target = {"w": data.draw(tensors), "count": np.array(7), "running_var": np.full(2, 0.3, dtype)}
    content, residual = encode_change(base, target, coding)
    result = apply_change(base, content)
    assert [(n, t.shape, t.dtype) for n, t in result.items()] == [
        (n, t.shape, t.dtype) for n, t in base.items()
    ]
    assert result["count"] == 7
    assert np.array_equal(result["running_var"], target["running_var"])
    np.testing.assert_allclose(result["w"].ravel() + residual, target["w"].ravel(), atol=1e-4)


@pytest.mark.parametrize("size", [20_000, 2_200_000])
@pytest.mark.parametrize("ratio", [4, 13, 100])
def test_the_ratio_asked_for_is_the_ratio_got(size, ratio):
    base, target = pair(size)
    content, residual = encode_change(base, target, Coding(ratio=ratio))
    # The threshold comes from a sample, in which unlike tensors share one Huffman code.
    assert 0.98 * ratio < 4 * size / len(content) < 1.07 * ratio
    np.testing.assert_allclose(
        flat(apply_change(base, content)) + residual, flat(target), atol=1e-5
    )


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_quantization_alone_is_as_fine_as_its_bits_and_no_larger(bits):
    base, target = pair(20_000)
    content, _ = encode_change(base, target, Coding(bits=bits))
    assert len(content) <= 20_000 * bits / 8
    for name, got in apply_change(base, content).items():
        step = 2 * np.abs(target[name] - base[name]).max() / (2**bits - 1)
        assert np.abs(got - target[name]).max() <= 0.6 * step + 5e-7


def test_keep_sends_the_largest_values():
    base, target = pair(20_000)
    content, _ = encode_change(base, target, Coding(keep=0.05, bits=8))
    sent, sizes = flat(apply_change(base, content)) != flat(base), abs(flat(target) - flat(base))
    assert sent.sum() == pytest.approx(1000, abs=2)
    assert sizes[sent].min() >= sizes[~sent].max()


@pytest.mark.parametrize("coding", CODINGS)
def test_error_feedback_delivers_in_the_end_what_it_left_out(coding):
    held, target = pair(10_000)
    wanted, residual, goal = np.linalg.norm(flat(target) - flat(held)), None, target
    for _ in range(40):
        content, residual = encode_change(held, goal, coding, residual)
        held = goal = apply_change(held, content)
    assert np.linalg.norm(flat(held) - flat(target)) < 0.1 * wanted


def test_pruned_weights_stay_pruned():
    base, target = pair(10_000)
    base, target = pruned(base | {"bias": np.ones(4)}, 0.3), target | {"bias": np.zeros(4)}
    assert [np.mean(tensor == 0) for tensor in base.values()] == [0.3, 0.3, 0]
    content, _ = encode_change(base, target, Coding(bits=8), keep_zeros=True)
    result = apply_change(base, content)
    assert np.array_equal(result["a"] == 0, base["a"] == 0)
    assert not np.array_equal(result["a"], base["a"])


@pytest.mark.parametrize("bad", [np.full((2, 2), np.nan), np.full((2, 2), np.inf), np.ones(4)])
def test_unusable_weights_are_not_encoded(bad):
    with pytest.raises(InputError):
        encode_change({"w": np.ones((2, 2))}, {"w": bad}, Coding(ratio=13))


@settings(max_examples=200, deadline=None)
@given(st.data())
def test_a_damaged_change_is_refused_or_gives_a_sound_model(data):
    base, target = pair(200)
    content, _ = encode_change(base, target, Coding(bits=16))
    plain = bytearray(zlib.decompress(content[4:]))
    at = data.draw(st.integers(0, len(plain)))
    plain[at : at + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    with suppress(InputError):
        result = apply_change(base, content[:4] + zlib.compress(plain))
        assert flat(result).shape == (200,)
        assert np.isfinite(flat(result)).all()


def test_a_change_that_is_cut_padded_or_for_another_model_is_refused():
    base, target = pair(2000)
    content, _ = encode_change(base, target, Coding(ratio=8))
    for model, bad in [
        (base, content[:-1]),
        (base, content + b"\0"),
        (base, content[:4]),
        (base, b"other"),
        (pair(1000)[0], content),
        (pair(4000)[0], content),
    ]:
        with pytest.raises(InputError):
            apply_change(model, bad)


def test_a_change_cannot_inflate_beyond_the_model():
    base, bomb = pair(2000)[0], b"nfc1" + zlib.compress(bytes(20_000_000), 1)
    tracemalloc.start()
    with pytest.raises(InputError, match="too long"):
        apply_change(base, bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000

"""Regular expressions from profiles. RE2 matches in linear time, so none can stall the NRF."""

from collections.abc import Callable, Sequence

import re2

from nwdaf_sbi.problem import Problem

MAX_PATTERN_CHARACTERS = 4096

_MAX_PROGRAM_BYTES = 1 << 18


def any_of(patterns: Sequence[str], pointer: str, *, whole: bool) -> Callable[[str], object]:
    """One test for all the patterns of an attribute, which stands at `pointer` in the profile."""
    options = re2.Options()
    options.log_errors = options.case_sensitive = False
    options.never_capture = True
    options.max_mem = _MAX_PROGRAM_BYTES
    try:
        if sum(map(len, patterns)) > MAX_PATTERN_CHARACTERS:
            raise re2.error(f"more than {MAX_PATTERN_CHARACTERS} characters")
        compiled = re2.compile("|".join(f"(?:{pattern})" for pattern in patterns), options)
    except re2.error as error:
        said = error.args[0]
        reason = said.decode(errors="replace") if isinstance(said, bytes) else said
        detail = f"{pointer} holds a pattern that cannot be matched in linear time: {reason}"
        raise Problem(400, "OPTIONAL_IE_INCORRECT", detail, {pointer: reason}) from error
    test: Callable[[str], object] = compiled.fullmatch if whole else compiled.search
    return test

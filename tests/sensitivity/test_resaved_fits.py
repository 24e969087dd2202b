"""CmdStan's files keep their meaning when a spreadsheet saves them again."""

import re

import numpy as np
import pytest

from sensitivity import StudyError
from sensitivity.study.fit_formats import read_fit

WRITTEN = """\
# method = sample (Default)
#   num_warmup = 1
#   save_warmup = true
lp__,divergent__,b.1,b.2
-9.5,1,90,91
# Adaptation terminated
# 1, 1
-1.5,0,0.25,-2
-2.5,1,0.5,3e-1
"""


def read(folder, text):
    (folder / "output.csv").write_text(text)
    return read_fit("output.csv", folder, None)


@pytest.mark.parametrize(
    "text",
    [
        WRITTEN,
        WRITTEN.replace(",", ";"),
        WRITTEN.replace(",", "\t"),
        WRITTEN.replace("\n", ",,\n") + ",,,\n  \n",
        re.sub(r"[^,\n]+", r'"\g<0>"', WRITTEN),
        re.sub(r"[^,\n]+", r'"\g<0>"', WRITTEN.replace("# Adaptation terminated\n# 1, 1\n", "")),
    ],
)
def test_separators_quotes_and_padding_change_nothing(tmp_path, text):
    fit = read(tmp_path, text)
    np.testing.assert_array_equal(fit.arrays["b"], [[[0.25, -2], [0.5, 0.3]]])
    assert fit.divergences == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lp__,divergent__,b.1,b.2", "b.2,b.1,divergent__,lp__", "row 4: .* has been edited"),
        ("0.25", "n/a", "at row 8.*'n/a'"),
        (",3e-1", "", "at row 9.*columns changed from 4 to 3"),
    ],
)
def test_an_edit_is_refused_by_its_row(tmp_path, old, new, message):
    with pytest.raises(StudyError, match=message):
        read(tmp_path, WRITTEN.replace(old, new))

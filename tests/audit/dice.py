"""The random choices behind one study, and the names that it ends up varying."""

import numpy as np

MAX_VARIED = 2


def rounded(value):
    """To three figures, so that a printed study is the whole study."""
    if np.ndim(value):
        return np.array([rounded(each) for each in value])
    return float(f"{value:.3g}")


class Dice:
    def __init__(self, random):
        self.random, self.is_extreme, self.vary = random, False, {}

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def weighted(self, weights):
        shares = np.array(list(weights.values()), float)
        return list(weights)[self.random.choice(len(shares), p=shares / shares.sum())]

    def number(self, usual, extreme=None):
        """Uniform in a range, or in its logs if it is positive. Extreme studies mix the two ranges."""
        low, high = extreme if extreme and self.is_extreme and self.chance(0.7) else usual
        if low > 0:
            return rounded(np.exp(self.random.uniform(np.log(low), np.log(high))))
        return rounded(self.random.uniform(low, high))

    def knob(self, stem, usual, extreme=None):
        """A hyperparameter: a number, or a name that the study varies."""
        if len(self.vary) == MAX_VARIED or not self.chance(0.15 if self.vary else 0.55):
            return self.number(usual, extreme)
        name, count = stem + "2" * (stem in self.vary), 2 if self.vary else self.pick(3, 3, 4)
        values = [self.number(usual), *(self.number(usual, extreme) for _ in range(count - 1))]
        self.vary[name] = list(dict.fromkeys(values))
        return name

    def location(self):
        return self.knob("loc", (-2, 2), (-40, 40)) if self.chance(0.5) else 0

    def scale(self):
        return self.knob("s", (0.3, 10), self.pick((1e-3, 0.1), (30, 1e6)))

    def rate(self):
        return self.knob("r", (0.1, 3), (1e-4, 100))

    def shape(self, stem="a"):
        return self.knob(stem, (0.5, 8), self.pick((0.005, 0.3), (0.005, 0.3), (30, 5000)))

    def df(self):
        return self.knob("df", (3, 30), (0.8, 2.5))

    def weight(self):
        return self.knob("w", (0.2, 0.9), (1e-4, 0.1))

    def rows(self, most=25):
        return int(self.number((4, most), (1, 3)))

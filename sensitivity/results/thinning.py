"""What a file keeps of a large model's draws.

Every summarised quantity keeps some draws under every setting. The few that a report is about keep
many, in a group of their own. No table is made of what is thinned here.
"""

import copy
import itertools
import math

import numpy as np

from sensitivity.results.draws import STORED_CHAINS, UNTHINNED, Draws, DrawWriter, Slot, evenly
from sensitivity.results.record import Record
from sensitivity.results.storage import Contents, Slots

# Up to this size, all the draws are kept.
MOST_BYTES = 2**25
# The values that are kept: of the base's posterior, of all the others together, and of the priors.
BASE_VALUES, OTHER_VALUES, PRIOR_VALUES = 1_500_000, 750_000, 300_000
LEAST_DRAWS = 20
# A reweighted setting keeps those of its draws that are among this share of its pool's, or more.
LEAST_POOL_SHARE = 1 / 10
LONG_DRAWS = 2000


def for_a_file(record: Record) -> Contents:
    source, about = record.stored_draws, record.about
    size = sum(vector.size * vector.dtype.itemsize for vector in source.vectors.values())
    if "unthinned" not in about or about.get("is_thinned") or size <= MOST_BYTES:
        return record.contents
    about, copier, slots = copy.deepcopy(about), _Copier(source), Slots()
    about["is_thinned"] = True
    with source.opened():
        for group, own in record.slots.items():
            if group in UNTHINNED:
                slots[group], slots[UNTHINNED[group]] = _thinned(record, group, copier)
            elif group not in UNTHINNED.values():
                slots[group] = {i: copier(slot, range(slot.quantities)) for i, slot in own.items()}
    for setting, layout in about["groups"].get("prior", {}).items():
        ends = itertools.accumulate(map(math.prod, layout.values()))
        for site, end in list(zip(layout, ends, strict=True)):
            if end > slots["prior"][int(setting)].quantities:
                del layout[site]
    return record.settings, record.tables, about, copier.draws, slots


def _thinned(
    record: Record, group: str, copier: "_Copier"
) -> tuple[dict[int, Slot], dict[int, Slot]]:
    """Each setting's slot for all its summarised quantities, and for the unthinned ones."""
    old, made = record.slots[group], record.slots.get(UNTHINNED[group], {})
    spans = {setting: record.summary_rows(setting) for setting in old}
    rows = {i: min(span.stop - span.start, old[i].quantities) for i, span in spans.items()}
    base = 0 if group == "posterior" else None
    blocks = {(old[i].bits, old[i].offset): rows[i] * old[i].length for i in old if i != base}
    share = (OTHER_VALUES if group == "posterior" else PRIOR_VALUES) / max(sum(blocks.values()), 1)
    few, many = {}, {}
    for setting, slot in old.items():
        if setting in made:
            many[setting] = copier(made[setting], range(made[setting].quantities))
        if slot.bits == 32:
            # The run has thinned these already.
            few[setting] = copier(slot, range(rows[setting]))
            continue
        if setting == base:
            length, most = BASE_VALUES / rows[setting], slot.length
        elif slot.pick_count:
            length, most = max(share, LEAST_POOL_SHARE) * slot.length, slot.length
        else:
            length, most = share * slot.length, LONG_DRAWS
        few[setting] = copier(slot, range(rows[setting]), length, np.float32)
        if places := record.unthinned_places(setting):
            many[setting] = copier(slot, tuple(places), most)
    return few, many


class _Copier:
    """Copies part of a slot. Settings that shared a block share its copy."""

    def __init__(self, source: Draws) -> None:
        self._source, self.draws = source, DrawWriter()
        self._copies: dict[tuple[object, ...], tuple[Slot, np.ndarray]] = {}

    def __call__(
        self,
        slot: Slot,
        rows: range | tuple[int, ...],
        length: float = math.inf,
        dtype: type | None = None,
    ) -> Slot:
        count = int(np.clip(length, LEAST_DRAWS, slot.length)) // STORED_CHAINS * STORED_CHAINS
        count = slot.length if length >= slot.length else count
        if (name := (slot.bits, slot.offset, rows, count, dtype)) not in self._copies:
            self._copies[name] = self._block(slot, np.array(rows, int), count, dtype)
        block, places = self._copies[name]
        if not slot.pick_count:
            return block
        picks = places[self._source.picks(slot)]
        if len(picks := picks[picks >= 0]) < STORED_CHAINS:
            own = self._source.read(slot).reshape(slot.quantities, -1)
            return self.draws.add(own[np.ix_(rows, evenly(slot.pick_count, LEAST_DRAWS))])
        return self.draws.add_picks(block, picks[len(picks) % STORED_CHAINS :])

    def _block(
        self, slot: Slot, rows: np.ndarray, count: int, dtype: type | None
    ) -> tuple[Slot, np.ndarray]:
        """The copy, and the place in it of each of the block's draws, or -1."""
        if slot.pick_count:
            # Resampling is systematic, and could fall in step with an even choice.
            kept = np.sort(np.random.default_rng(0).permutation(slot.length)[:count])
        else:
            kept = evenly(slot.length, count)
        places, parts, done = np.full(slot.length, -1), [], 0
        places[kept] = np.arange(count)
        for piece in slot.rows(0, rows.max() + 1).pieces():
            own = rows[(rows >= done) & (rows < done + piece.quantities)] - done
            values = self._source.block(piece)[np.ix_(own, kept)]
            parts.append(self.draws.add(values.astype(dtype or values.dtype)))
            done += piece.quantities
        return parts[0]._replace(quantities=len(rows)), places

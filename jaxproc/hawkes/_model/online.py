"""The process carried forward as events arrive, at a cost that does not grow with the history.

The past enters only through the sums of `recurrence.py`, one for each exponential and source type:

    S[k,v] = Σ{j: sⱼ=v} exp(−βₖ(t−tⱼ))·size[j]·mⱼ

An event adds log λᵢ to ℓ, less the intensity's integral since the event before it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, look_up
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.clock import Clock, Lag, high_and_low
from jaxproc.hawkes._model.events import Events, sum_of_parents
from jaxproc.hawkes._model.excitation import sums_after
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.recurrence import Past, State, decayed_sums
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._model.triggering import as_exponentials


class ExactTimes(NamedTuple):
    """Times as two floats that add up to them, so that Unix times can enter `jit` in float32. See `exact_times`.

    Attributes:
        high, low: The nearest float, and what that leaves over.
    """

    high: Float[Array, "..."]
    low: Float[Array, "..."]


type Instants = npt.ArrayLike | ExactTimes


class UpdateState(NamedTuple):
    """All that the past means for the future. It depends on the decay, but not on μ or A, which may change.

    Attributes:
        time: That of the last event, or of the last `advance`.
        total: (components, types, width) each type's decayed sum of sizes times marks. Without marks the width is 1.
        earlier: The same without the events at `time` itself, which do not excite another at that time.
        mark_mass, mark_moment: W and b, as in `Events`. They stay as `update_init` set them.
    """

    time: ExactTimes
    total: Float[Array, "components types width"]
    earlier: Float[Array, "components types width"]
    mark_mass: Float[Array, ""]
    mark_moment: Float[Array, "types width"]


class UpdateInfo(NamedTuple):
    """What `update` reports, shaped like its `times`. Both are 0 outside the mask, and NaN for an event left out.

    Attributes:
        intensity: λᵢ, of each event's own type and mark just before it.
        log_likelihood: What each event adds to ℓ: log λᵢ, less the intensity's integral since the event before.
    """

    intensity: Float[Array, "..."]
    log_likelihood: Float[Array, "..."]


def exact_times(times: Instants) -> ExactTimes:
    """Split times so that float32 keeps their gaps: to about 10 µs for Unix times.

    `update` does this itself. Do it first only where float64 times would be rounded on their way into your own `jit`
    or `scan`.

    Args:
        times: Numbers: NumPy float64, integers, or floats that are exact already.

    Returns:
        A pytree with the shape of `times`.
    """
    if isinstance(times, ExactTimes):
        return times
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(times))
    values: Any = jnp.asarray(times) if traced else np.asarray(times)
    if not (jnp.issubdtype(values.dtype, jnp.floating) or values.dtype.kind in "iu"):
        raise TypeError(f"times must be numbers in the parameters' time unit, not {values.dtype}")
    with np.errstate(invalid="ignore"):
        return ExactTimes(*high_and_low(values, jnp.result_type(float)))


def update_init(
    params: AnyParams,
    time: Instants,
    history: Events | None = None,
    *,
    sequence: ArrayLike = 0,
    mark_moment: ArrayLike | None = None,
    mark_mass: ArrayLike | None = None,
) -> UpdateState:
    """Begin a state that `update` carries on.

    Args:
        params: μ, A and β, with a triggering kernel made of exponentials.
        time: When the state stands, on the clock of the events to come: the start of their window, which with a
            history is the end of the history's.
        history: Events to go on from.
        sequence: Which of the history's sequences to go on from.
        mark_moment: b, each type's mean mark, (types, width). By default it is the history's. Marks need one of them.
        mark_mass: W. By default it is the history's, or 1.

    Returns:
        The state at that time.
    """
    return _init(_carried(params), exact_times(time), history, sequence, mark_moment, mark_mass)


def update(
    params: AnyParams,
    state: UpdateState,
    times: Instants,
    types: ArrayLike | None = None,
    marks: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    background: ArrayLike | None = None,
) -> tuple[UpdateState, UpdateInfo]:
    """Take in one event, or a batch of them in time order.

    An event is left out, and its results are NaN, if it is earlier than one before it or than the state, if its type
    is unknown, or if its time, size or mark is not finite. The state stays sound.

    Args:
        params: μ, A and the state's β.
        state: From `update_init`, or from the last call.
        times: A number, or (n,); or `ExactTimes`.
        types: Integers from 0, shaped like `times`. None will do for one type.
        marks: (width,) or (n, width), dense.
        sizes: Factors on each event's effect, shaped like `times`.
        mask: False for padding, which lets batches of any length share compiled code.
        baseline: For a baseline that varies: μ at each event, of its own type. It stands in for `params.baseline`.
        background: With `baseline`: the integral of Σᵤ μ[u] up to each event, from the one before or from the state.

    Returns:
        The state at the last event, and each event's intensity and term of ℓ.

    Examples:
        >>> from jaxproc import hawkes
        >>> params = hawkes.Params(baseline=1.0, adjacency=0.5, decay=2.0)
        >>> state, info = hawkes.update(params, hawkes.update_init(params, 0.0), [1.0, 1.0, 1.5])
        >>> [round(rate, 3) for rate in info.intensity.tolist()]
        [1.0, 1.0, 1.736]
    """
    if hasattr(marks, "tocsr"):
        raise TypeError("update takes dense marks; pass marks.toarray()")
    if (baseline is None) != (background is None):
        raise ValueError("baseline and background go together: μ at each event, and its integral since the last")
    columns = [_array(column) for column in (types, marks, sizes, mask, baseline, background)]
    return _update(_carried(params), state, exact_times(times), *columns)


def advance(
    params: AnyParams, state: UpdateState, time: Instants, *, background: ArrayLike | None = None
) -> tuple[UpdateState, Float[Array, ""]]:
    """Go on to a time with no event on the way, such as the window's end.

    Args:
        params: μ, A and the state's β.
        state: From `update_init` or `update`.
        time: A number that is no earlier than the state's time. An earlier one gives NaN, and the same state.
        background: For a baseline that varies: the integral of Σᵤ μ[u] since the state's time.

    Returns:
        The state at that time, and what the wait adds to ℓ: minus the intensity's integral.
    """
    return _advance(_carried(params), state, exact_times(time), background)


def intensity_after(
    params: AnyParams, state: UpdateState, times: Instants, *, baseline: ArrayLike | None = None
) -> Float[Array, "... types"]:
    """Each type's intensity at later times if no event comes first, as `intensity_at` would give it.

    Args:
        params: μ, A and the state's β.
        state: From `update_init` or `update`.
        times: A number or an array. A time before the state's gives NaN.
        baseline: For a baseline that varies: μ at those times, (..., types).

    Returns:
        (..., types), in events per unit time.
    """
    return _intensity_after(_carried(params), state, exact_times(times), _array(baseline))


def _array(values: ArrayLike | None) -> ArrayLike | None:
    """`jit` would take a list for a pytree."""
    return jnp.asarray(values) if isinstance(values, list | tuple) else values


def _carried(params: AnyParams) -> Params:
    if any(value is not None for value in params[3:]):
        raise ValueError(
            "a state of fixed size cannot hold the places of past events, and takes no magnitudes. Use Params; "
            "magnitudes M can go in as sizes, exp(productivity·M)"
        )
    if isinstance(params.decay, Histogram):
        raise ValueError(
            "a state of fixed size cannot carry a free-form kernel, which needs every event within its support. "
            "Give those to intensities or intensity_at"
        )
    return Params(*params[:3])


def _expanded(params: Params, n_types: int, dtype: np.dtype) -> Params[Array]:
    n_cells = jnp.shape(params.baseline)[1] if jnp.ndim(params.baseline) == 2 else 1
    return as_exponentials(params).expand(n_types, n_cells, dtype)


def _suited(params: Params, state: UpdateState, own_baseline: bool) -> Params[Array]:
    params = _expanded(params, len(state.mark_moment), state.total.dtype)
    if len(params.decay) != len(state.total):
        raise ValueError(f"the state has {len(state.total)} exponentials, but the parameters have {len(params.decay)}")
    if params.baseline.shape[1] > 1 and not own_baseline:
        raise ValueError("the baseline has cells, so give its values through baseline= and background=")
    return params


def _clock(times: ExactTimes, state: UpdateState) -> Clock:
    high, low = high_and_low(times.high, state.total.dtype)
    return Clock(high, low + times.low.astype(high.dtype))


@jax.jit
@on_each_shard
def _init(
    params: Params, time: ExactTimes, history: Events | None, sequence: Array, moment: Array | None, mass: Array | None
) -> UpdateState:
    if jnp.ndim(time.high):
        raise ValueError(f"time must be one number, but has shape {time.high.shape}")
    n_types = len(jnp.atleast_1d(jnp.asarray(params.baseline)))
    dtype = jnp.result_type(float if history is None else history.dtype, *jax.tree.leaves(params))
    usual = (jnp.ones((n_types, 1)), 1) if history is None else (history.mark_moment, history.mark_mass)
    moment, mass = (
        jnp.asarray(old if new is None else new, dtype) for new, old in zip((moment, mass), usual, strict=True)
    )
    if moment.ndim != 2 or len(moment) != n_types or (history is not None and moment.shape != usual[0].shape):
        raise ValueError(f"the baseline has {n_types} types, but the history or mark_moment has shape {moment.shape}")
    decays = _expanded(params, n_types, dtype).decay
    sums = State.of_event(jnp.zeros((len(decays), *moment.shape), dtype))
    if history is not None:
        sums = jax.tree.map(jnp.add, sums, jax.lax.map(lambda decay: _left_by(history, sequence, decay), decays))
    state = UpdateState(time, sums.total, sums.earlier, mass, moment)
    return state._replace(time=ExactTimes(*_clock(time, state)[:2]))


def _left_by(history: Events, sequence: Array, decay: Array) -> State:
    """The sums at the end of one window."""
    counted = history.present & (True if history.clock.sequence is None else history.clock.sequence == sequence)
    lags, decay = Lag(history.until_end, counted), decay.astype(history.dtype)
    factors = lags.strict_decay_factor(decay), lags.decay_factor(decay)
    return history.shards.sum(State(*(sum_of_parents(history, lambda same: same, (each,)) for each in factors)))


@jax.jit
def _update(
    params: Params,
    state: UpdateState,
    times: ExactTimes,
    types: Array | None,
    marks: Array | None,
    sizes: Array | None,
    mask: Array | None,
    baseline: Array | None,
    background: Array | None,
) -> tuple[UpdateState, UpdateInfo]:
    params, dtype = _suited(params, state, baseline is not None), state.total.dtype
    shape, (n_types, width) = times.high.shape, state.mark_moment.shape
    if len(shape) > 1:
        raise ValueError(f"times has shape {shape}; give one time or a row of them, and vmap over several streams")
    if types is None and n_types > 1:
        raise ValueError(f"the parameters have {n_types} types, so give each event's")
    if types is not None and times.high.size and not jnp.issubdtype(types.dtype, jnp.integer):
        raise TypeError(f"types must be integers from 0, not {types.dtype}")
    if (marks is None and width > 1) or (marks is not None and marks.shape != (*shape, width)):
        raise ValueError(
            f"marks must have shape {(*shape, width)}, but {'are None' if marks is None else f'have {marks.shape}'}. "
            "Their width is that of the history or the mark_moment that update_init was given"
        )

    def column(name: str, values: Array | None, default: ArrayLike, dtype: DTypeLike) -> Array:
        if values is not None and values.shape not in ((), shape):
            raise ValueError(f"{name} has shape {values.shape}, but times has shape {shape}")
        return jnp.broadcast_to(default if values is None else values, shape).astype(dtype).ravel()

    types, mask = column("types", types, 0, jnp.int32), column("mask", mask, True, bool)
    sizes, clock = column("sizes", sizes, 1, dtype), jax.tree.map(jnp.ravel, _clock(times, state))
    if not len(mask):
        return state, UpdateInfo(sizes, sizes)
    usable = mask & (types >= 0) & (types < n_types) & jnp.isfinite(clock.high + sizes)
    if marks is not None:
        marks = marks.reshape(-1, width).astype(dtype)
        usable &= jnp.isfinite(marks).all(1)
    clock, gaps, taken = _in_order(Clock(*state.time), clock, usable)
    types, sizes = jnp.where(taken, types, 0), jnp.where(taken, sizes, 0)
    marks = None if marks is None else jnp.where(taken[:, None], marks, 0)
    new, excited, children = _take_in(params, state, clock, gaps, types, sizes, marks)

    rates = excited + column("baseline", baseline, look_up(params.baseline[:, 0], types).reshape(shape), dtype)
    immigrants = column("background", background, params.baseline.sum() * gaps.reshape(shape), dtype)
    terms = jnp.log(jnp.where(taken, rates, 1)) - state.mark_mass * immigrants - children
    missing = jnp.where(mask, jnp.nan, 0).astype(dtype)
    return new, UpdateInfo(*(jnp.where(taken, values, missing).reshape(shape) for values in (rates, terms)))


def _in_order(start: Clock, clock: Clock, usable: Array) -> tuple[Clock, Array, Array]:
    """The times, their gaps, and which rows are taken in. A row that is not is tied with the one before."""

    def later(first: Clock, second: Clock) -> Clock:
        return jax.tree.map(lambda *both: jnp.where(second.since(first).causal, *both), second, first)

    clock = jax.tree.map(lambda word, first: jnp.where(usable, word, first), clock, start)
    latest = jax.lax.associative_scan(later, jax.tree.map(jnp.append, start, clock))
    before, now = latest.at(jnp.s_[:-1]), latest.at(jnp.s_[1:])
    return now, now.since(before).time, usable & clock.since(before).causal


def _take_in(
    params: Params[Array],
    state: UpdateState,
    clock: Clock,
    gaps: Array,
    types: Array,
    sizes: Array,
    marks: Array | None,
) -> tuple[UpdateState, Array, Array]:
    """The new state, each event's excitation, and the expected number of children in the gap before each."""
    children_of = jnp.einsum("kuv,ud->kvd", params.adjacency, state.mark_moment, precision=EXACT)

    def run(state: UpdateState, chunk: PyTree, real: Array) -> tuple[UpdateState, tuple[Array, Array]]:
        clock, gaps, types, sizes, marks = chunk
        sizes, start = real * sizes, Clock(*state.time)

        def component(decay: Array, adjacency: Array, children_of: Array, sums: State) -> tuple[State, Array, Array]:
            past, by_source = sums_after(decay, Past(sums, start), clock, (types + 1, sizes), marks)
            offspring = sizes * (look_up(children_of, types) * (1 if marks is None else marks)).sum(1)
            owed = (children_of * sums.total).sum()
            pending = decayed_sums(decay, Past(State.of_event(owed), start), clock, offspring, State.of_event)[1].total
            children = -jnp.expm1(-decay * gaps) * jnp.append(owed, pending[:-1])
            return past.state, decay * (look_up(adjacency, types) * by_source).sum(1), children

        sums = State(state.earlier, state.total)
        sums, excited, children = jax.vmap(component)(params.decay, params.adjacency, children_of, sums)
        state = state._replace(time=ExactTimes(*clock.at(-1)[:2]), total=sums.total, earlier=sums.earlier)
        return state, (excited.sum(0), children.sum(0))

    numbers = len(params.decay) * sum(state.mark_moment.shape)
    state, (excited, children) = scan_chunks(run, state, (clock, gaps, types, sizes, marks), numbers)
    return state, excited, children


def _owed(params: Params[Array], state: UpdateState, sums: Array) -> Float[Array, "components types"]:
    """The children of each type that these sums are still to have."""
    return jnp.einsum("kuv,ud,kvd->ku", params.adjacency, state.mark_moment, sums, precision=EXACT)


@jax.jit
def _advance(
    params: Params, state: UpdateState, time: ExactTimes, background: Array | None
) -> tuple[UpdateState, Array]:
    if time.high.ndim:
        raise ValueError(f"time must be one number, but has shape {time.high.shape}")
    params, clock = _suited(params, state, background is not None), _clock(time, state)
    lag = clock.since(Clock(*state.time))
    sums = State(state.earlier, state.total).after(lag.decay_factor(params.decay), lag.tied[None])
    children = (-jnp.expm1(-params.decay * lag.time)[:, None] * _owed(params, state, state.total)).sum()
    immigrants = state.mark_mass * (params.baseline.sum() * lag.time if background is None else background)
    new = state._replace(time=ExactTimes(*clock[:2]), total=sums.total, earlier=sums.earlier)
    usable = lag.causal & jnp.isfinite(lag.time)
    state = jax.tree.map(lambda *both: jnp.where(usable, *both), new, state)
    return state, jnp.where(usable, -immigrants - children, jnp.nan).astype(state.total.dtype)


@jax.jit
def _intensity_after(params: Params, state: UpdateState, times: ExactTimes, baseline: Array | None) -> Array:
    params = _suited(params, state, baseline is not None)
    lag = jax.tree.map(lambda word: word[..., None], _clock(times, state)).since(Clock(*state.time))
    factors = params.decay * lag.decay_factor(params.decay)
    earlier, total = (
        jnp.matmul(factors, _owed(params, state, sums), precision=EXACT) for sums in (state.earlier, state.total)
    )
    if baseline is not None and baseline.shape not in (total.shape, total.shape[-1:]):
        raise ValueError(f"baseline has shape {baseline.shape}, but these times and types need {total.shape}")
    rates = state.mark_mass * (params.baseline[:, 0] if baseline is None else baseline.astype(total.dtype))
    return jnp.where(lag.causal, rates + jnp.where(lag.tied, earlier, total), jnp.nan)

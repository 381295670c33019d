"""Which functions and loops are the step: the code that runs for every batch or token."""

import ast
import re
from dataclasses import dataclass

from chipwise.porting.source.facts import Step
from chipwise.porting.source.scope import HOST, TENSOR, UNKNOWN, Scope, Value
from chipwise.porting.source.syntax import Function, Loop, dotted, items, label, own_calls, text
from chipwise.porting.source.values import annotated, array_function, names

_JIT = names("jax.jit jax.pmap jax.experimental.pjit.pjit flax.nnx.jit flax.linen.jit equinox.filter_jit")
_TRACES = _JIT | names("jax.vmap jax.checkpoint jax.remat jax.shard_map")
_TRACES_BODIES = names("jax.lax.scan jax.lax.while_loop jax.lax.fori_loop jax.lax.cond jax.lax.map")
_COMPILES = names("torch.compile torch.jit.script")
_RECEIVERS = ("self", "cls", "ctx")
_JAX_MODULES = ("flax.", "equinox.", "haiku.")

_STEP_FUNCTIONS = re.compile(r"_?(train|training|eval|val|validation|test|predict|decode)_step|fit_batch|compute_loss")
_MODELS = re.compile(r"(\w+_)?(model|net|network)|self|forward")
_COLD = re.compile(
    r"__(init|repr|str|post_init|setstate)__|_*(init|setup|reset|load|save|plot|print|show|debug|visuali[sz]e)(_\w+)?"
    r"|_*log(_(metrics?|stats|images?|scalars?|step|results?|loss(es)?|progress))?|\w+_(logging|debug)"
)
# Transforms are modules too, but they run on the host, in the loader.
_ON_HOST = re.compile(r"(?i)transforms?\b|augment|dataset|\.data\.|collat|tokeni[sz]er|preprocess")
_LOGGERS = re.compile(
    r"print|pprint|log|log_dict|add_scalars?|set_postfix(_str)?|set_description|info|debug|warn(ing)?"
)


@dataclass(frozen=True)
class Wrapping:
    """That a function is compiled or traced."""

    step: Step
    static: frozenset[int | str] | None = None  # its arguments that are not traced; None where that is not known


def resolved(node: ast.expr, scope: Scope) -> str:
    """A dotted name with its alias resolved, for code that has not been walked yet."""
    first, dot, rest = dotted(node).partition(".")
    base = scope.names.get(first, UNKNOWN).name
    return base + dot + rest if base else ""


def wrapping(wrapper: ast.expr, scope: Scope) -> Wrapping | None:
    """For a decorator or a call: jax.jit, jax.jit(f, ...), partial(jax.jit, ...), torch.compile and the like."""
    call = wrapper if isinstance(wrapper, ast.Call) else ast.Call(wrapper, [], [])
    name = resolved(call.args[0] if label(call.func) == "partial" and call.args else call.func, scope)
    if name in _COMPILES:
        return Wrapping("torch")
    if name not in _TRACES and name not in _TRACES_BODIES:
        return None
    given = [
        item for keyword in call.keywords if "static" in (keyword.arg or "static") for item in items(keyword.value)
    ]
    static = [item.value for item in given if isinstance(item, ast.Constant) and isinstance(item.value, int | str)]
    known = name == "jax.jit" and len(static) == len(given) and len(call.args) <= 1
    return Wrapping("traced", frozenset(static) if known else None)


def wrapped(call: ast.Call) -> list[tuple[ast.expr, bool]]:
    """What a wrapper is applied to, and whether directly rather than through partial or grad."""
    inner = [value.args[0] for value in call.args if isinstance(value, ast.Call) and value.args]
    return [(value, True) for value in call.args] + [(value, False) for value in inner]


def own_step(function: Function, key: str, bases: tuple[str, ...] | None, scope: Scope) -> Step | None:
    """The kind of step that a function is by its name or its work. `bases` are those of its class, if it has one."""
    name, imports = function.name, scope.facts.imports
    if bases and name == "__call__" and any(base.startswith(_JAX_MODULES) for base in bases):
        return "traced"
    if "torch" not in imports:
        return None
    if bases and name in ("forward", "backward"):
        return None if _ON_HOST.search(key.partition(".")[2]) else "torch"
    if bases and name == "step" and any("Optimizer" in base for base in bases):
        return "torch"
    return "torch" if _STEP_FUNCTIONS.fullmatch(name) and (bases is not None or name != "test_step") else None


def parameters(function: Function, step: Step | None, wrapping: Wrapping | None) -> dict[str, Value]:
    """What a function is given: by annotation, or else tensors as the first input of a module and under jit."""
    given = function.args
    positional = [parameter for parameter in (*given.posonlyargs, *given.args) if parameter.arg not in _RECEIVERS]
    required = positional[: len(positional) - len(given.defaults)]
    static = wrapping.static if wrapping else None
    values = {}
    for index, parameter in enumerate([*positional, *given.kwonlyargs, *filter(None, (given.vararg, given.kwarg))]):
        if static is not None and parameter in required:
            values[parameter.arg] = HOST if {index, parameter.arg} & static else TENSOR
        elif parameter.annotation:
            values[parameter.arg] = annotated(parameter.annotation)
        else:
            first = (step, function.name) in (("torch", "forward"), ("traced", "__call__")) and parameter in required[
                :1
            ]
            values[parameter.arg] = TENSOR if first else UNKNOWN
    return values


def is_cold(function: Function) -> bool:
    return bool(_COLD.fullmatch(function.name)) or any("cache" in label(d) for d in function.decorator_list)


def updates_weights(function: Function) -> bool:
    """Whether one of its own statements is a backward pass."""
    stack = list(function.body)
    while stack:
        match stack.pop():
            case ast.Expr(ast.Call(ast.Attribute(attr="backward"))):
                return True
            case ast.If(_, body, other):
                stack += body + other
            case ast.With(_, body) | ast.Try(body):
                stack += body
    return False


def loop_step(loop: Loop, scope: Scope, drivers: dict[str, Step]) -> Step | None:
    """A loop is the step if it runs the model itself, and not only in a loop within, as the loop over epochs does.

    `drivers` are the names in this file that are compiled, or that run a backward pass.
    """
    over = set() if isinstance(loop, ast.While) else {label(node) for node in ast.walk(loop.target)}
    step: Step | None = None
    for call in own_calls(loop.body):
        word = label(call.func)
        if word in over or isinstance(call.func, ast.Subscript):
            continue  # a loop over layers
        updates = word == "step" and isinstance(call.func, ast.Attribute) and "opt" in label(call.func.value).lower()
        if word in drivers or updates or word == "backward":
            return "jax" if drivers.get(word) == "traced" else "torch"
        runs = _MODELS.fullmatch(word) and not word.startswith(_NOT_RUNS) and (call.args or call.keywords)
        if runs or _STEP_FUNCTIONS.fullmatch(word):
            # JAX scripts often borrow PyTorch's loaders.
            step = "jax" if "jax" in scope.facts.imports else "torch"
    return step if scope.facts.imports & {"jax", "torch", "transformers"} else None


_NOT_RUNS = ("get_", "build_", "create_", "make_", "load_", "save_", "init_", "train_", "eval", "test_", "unwrap_")


def logs(name: str, word: str) -> bool:
    """Whether a call only logs its arguments."""
    return bool(_LOGGERS.fullmatch(word)) and not (array_function(name) or name.startswith(("jax.", "numpy.", "math.")))


def defers(name: str) -> bool:
    """Whether a call hands its arguments to the host or to later, outside the step."""
    return name.startswith("jax.debug.") or name.endswith(("_callback", "add_step_closure"))


def is_main(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and text(test.comparators[0]) == "__main__"

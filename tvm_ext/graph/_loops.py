"""Loops in Relax, which has only `If` and recursion.

The virtual machine has no tail calls, and a few thousand frames overflow the stack. So a loop is
two functions. One makes a turn. The other, its driver, makes a turn and then calls itself twice at
one depth less. It passes the state on as one tuple, whose first field says whether to go on.
"""

from collections.abc import Collection, Sequence
from typing import Any

import tvm
from tvm import relax, tirx
from tvm.ir.transform import PassContext, module_pass

from .._tirkit import find, int64
from ._reading import operator_of
from ._rewriting import Block, relax_functions, rewrite_blocks

# On a driver, the name of the function that makes its turn. That takes the carried values and then
# the captured ones, and returns the next state. A driver takes its depth, a state and the captured.
TURN = "tvm_ext.loop_turn"
_CARRIES = "tvm_ext.loop_carries"  # beside it, the number of carried values
_DEPTH = 48  # 2**49 turns would take decades
_FIELD = "vm.builtin.tuple_getitem"
_ANY = relax.AnyType()


def field(items: relax.Expr, index: int, kind: tvm.ir.Type = _ANY) -> relax.Expr:
    """A field of a tuple. `FuseOps` would make the whole tuple of a `TupleGetItem` an operand."""
    return relax.op.call_pure_packed(_FIELD, items, int64(index), ty_args=kind)


def call_impure(function: str, *arguments: relax.Expr, kind: tvm.ir.Type = _ANY) -> relax.Call:
    """A call of a packed function, which no pass drops or moves."""
    return relax.Call(relax.ExternFunc(function), list(arguments), None, [kind])


def defining_sizes(value: relax.Expr, kind: tvm.ir.Type) -> relax.MatchCast:
    """A cast that only defines the new sizes of `kind`, to stand before the cast that is read.

    `CanonicalizeBindings` drops a cast whose one reader is another cast, and its sizes with it.
    """
    return relax.MatchCast(relax.Var("sized", kind), value, kind)


def as_field(value: Any) -> tuple[relax.Expr, int] | None:
    """The tuple and the index, if `value` takes a field."""
    if isinstance(value, relax.TupleGetItem):
        return value.tuple_value, value.index
    is_packed = operator_of(value) == "call_pure_packed"
    if (
        is_packed
        and value.args[0].global_symbol == _FIELD
        and isinstance(value.args[2], tirx.IntImm)
    ):
        return value.args[1], int(value.args[2])
    return None


def _variables(root: Any) -> list[tvm.ir.Var]:
    """Those under `root`, and the sizes in their types."""
    named = list(dict.fromkeys(find(root, tvm.ir.Var)))
    return list(dict.fromkeys(named + find([var.ty for var in named], tvm.ir.Var)))


def _may_vary(value: relax.Expr) -> bool:
    """Whether it may give another result for the same operands, as a random draw does."""
    if isinstance(value, relax.If) or find(value, relax.ExternFunc):
        return True
    is_call = isinstance(value, relax.Call) and not tvm.ir.is_prim_expr(value)
    return is_call and (operator_of(value) is None or relax.analysis.contains_impure_call(value))


def _hoisted(
    builder: relax.BlockBuilder,
    carried: Sequence[relax.Var],
    bindings: Sequence[relax.Binding],
    sizes: set[tirx.Var],
) -> list[relax.Binding]:
    """Emit the bindings that are alike in all turns, and return the rest. `sizes` gains theirs."""
    varying, kept = set(_variables(carried)) - sizes, []
    for binding in bindings:
        used = _variables(binding)
        defined = set(filter(tvm.ir.is_prim_expr, used)) - sizes
        if varying.isdisjoint(used) and not _may_vary(binding.value):
            builder.emit_normalized(binding)
            sizes |= defined
        else:
            kept.append(binding)
            varying |= {binding.var, *defined}
    return kept


def emit_loop(
    builder: relax.BlockBuilder,
    carried: Sequence[relax.Var],
    initial: Sequence[relax.Expr],
    body: relax.SeqExpr,
    sizes: Collection[tirx.Var],
) -> relax.Var:
    """Run `body` once, and again for as long as the first field of the tuple that it gives is true.

    The other fields are the next values of `carried`. The result is the last such tuple. `sizes`
    are the symbolic variables that are defined where the loop stands.
    """
    outer = set(sizes)
    bindings = [binding for block in body.blocks for binding in block.bindings]
    bindings = _hoisted(builder, carried, bindings, outer)
    own = {*carried, *(binding.var for binding in find(bindings, relax.Binding))}
    used = _variables([list(carried), bindings, body.body])
    captured = [var for var in used if not tvm.ir.is_prim_expr(var) and var not in own]
    if extents := [var for var in used if var in outer]:
        captured.insert(0, builder.emit(relax.ShapeExpr(extents), "sizes"))
    parameters = {var: relax.Var(var.name, _ANY) for var in (*carried, *captured)}
    casts = []
    for var in (*captured, *carried):
        if not outer.issuperset(find(var.ty, tvm.ir.Var)):
            casts.append(defining_sizes(parameters[var], var.ty))
        casts.append(relax.MatchCast(var, parameters[var], var.ty))
    body = relax.SeqExpr([relax.BindingBlock([*casts, *bindings])], body.body)
    is_pure = not relax.analysis.contains_impure_call(body)
    turn = relax.utils.copy_with_new_vars(
        relax.Function(list(parameters.values()), body, _ANY, is_pure)
    )
    driver = _driver(builder, builder.add_func(turn, "turn"), len(carried), len(captured), is_pure)
    state = builder.emit(relax.Tuple([relax.const(True), *initial]))
    return builder.emit(driver(int64(_DEPTH), state, *captured))


def _driver(
    builder: relax.BlockBuilder, turn: tvm.ir.GlobalVar, carries: int, captures: int, is_pure: bool
) -> tvm.ir.GlobalVar:
    depth, state = tirx.Var("depth", "int64"), relax.Var("state", _ANY)
    captured = [relax.Var("captured", _ANY) for _ in range(captures)]

    def function(body: relax.Expr) -> relax.Function:
        made = relax.Function([depth, state, *captured], body, _ANY, is_pure)
        return builder.normalize(made.with_attr({TURN: turn.name_hint, _CARRIES: carries}))

    name = builder.add_func(function(state), "loop")
    after = relax.Var("after", _ANY)
    twice = name(depth - 1, name(depth - 1, after, *captured), *captured)
    first = turn(*(field(state, 1 + index) for index in range(carries)), *captured)
    turns = relax.SeqExpr(
        [relax.BindingBlock([relax.VarBinding(after, first)])], relax.If(depth > 0, twice, after)
    )
    goes_on = field(state, 0, relax.TensorType([], "bool"))
    builder.update_func(name, function(relax.If(goes_on, turns, state)))
    return name


def turn_call(driver: relax.Function) -> relax.VarBinding:
    """The binding in which a driver makes its turn."""

    def calls_turn(binding: relax.VarBinding) -> bool:
        callee = getattr(binding.value, "op", None)
        return isinstance(callee, tvm.ir.GlobalVar) and callee.name_hint == driver.attrs[TURN]

    return next(filter(calls_turn, find(driver, relax.VarBinding)))


def turn_operands(driver: relax.Function) -> tuple[int, list[int]]:
    """How many values a loop carries, and which one each parameter of its turn is.

    The captured values are numbered after the carried. TVM drops the parameters that are not read.
    """
    call, carries = turn_call(driver), int(driver.attrs[_CARRIES])
    numbers = {param: carries + n for n, param in enumerate(driver.params[2:])}
    for binding in find(driver, relax.VarBinding):
        if (taken := as_field(binding.value)) is not None:
            numbers[binding.var] = taken[1] - 1
    return carries, [numbers[argument] for argument in call.value.args]


@module_pass(opt_level=0, name="tvm_ext.ReleaseOldStates")
def release_old_states(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Empty each state as it is unpacked, or every frame of a driver would keep its own alive."""
    drivers = {turn_call(f).var: f for f in relax_functions(mod).values() if TURN in f.attrs}

    def release(bindings: Sequence[relax.Binding], block: Block) -> None:
        for binding in bindings:
            if (driver := drivers.get(binding.var)) is not None:
                for n in range(1, 1 + int(driver.attrs[_CARRIES])):
                    block.emit(
                        call_impure("vm.builtin.tuple_reset_item", driver.params[1], int64(n))
                    )
            block.bindings.append(binding)

    return rewrite_blocks(mod, release, relax.BindingBlock, lambda func: TURN in func.attrs)

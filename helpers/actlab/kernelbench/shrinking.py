"""A problem at smaller sizes. Its text is run again with smaller numbers, so whatever it derives from them follows."""

import ast
import math
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_MAKE_SIZES = ("get_inputs", "get_init_inputs")
_CAPS = (256, 128, 64, 32, 16, 8, 4)
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.Mult, ast.Add, ast.Sub, ast.FloorDiv, ast.Pow, ast.LShift)
_NOT_SIZES = ("seed", "manual_seed", "manual_seed_all")

Sizes = Mapping[int, int]  # from a number's place among the problem's numbers to what stands there instead
Places = frozenset[int]


@dataclass(frozen=True)
class Number:
    node: ast.expr
    value: int


def _numbers_in(node: ast.AST) -> Iterator[Number]:
    """Whole numbers, where `2048 * 2` is one."""
    if isinstance(node, ast.expr) and all(isinstance(part, _ARITHMETIC) for part in ast.walk(node)):
        constants = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
        is_a_tower = any(isinstance(part, ast.Pow | ast.LShift) for part in ast.walk(node)) and (
            len(constants) > 4 or any(type(one) is not int or one > 64 for one in constants)
        )
        if all(type(one) is int for one in constants) and not is_a_tower:
            value = eval(compile(ast.Expression(node), "<size>", "eval"))
            yield from [Number(node, value)] if type(value) is int else []
    elif not (isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_NOT_SIZES)):
        for child in ast.iter_child_nodes(node):
            yield from _numbers_in(child)


def _sizes_in(tree: ast.Module) -> Iterator[Number]:
    """Those at the top level and in the two functions that make inputs. A class is left as it is."""
    for statement in tree.body:
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
        if is_assignment or (isinstance(statement, ast.FunctionDef) and statement.name in _MAKE_SIZES):
            yield from _numbers_in(statement)


def numbers_of(tree: ast.Module) -> list[int]:
    return [one.value for one in _sizes_in(tree)]


def with_sizes(tree: ast.Module, sizes: Sizes) -> ast.Module:
    tree = pickle.loads(pickle.dumps(tree))  # a deep copy, several times as fast
    new = {one.node: sizes[place] for place, one in enumerate(_sizes_in(tree)) if place in sizes}

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.expr) and node in new:
                return ast.copy_location(ast.Constant(new[node]), node)
            return self.generic_visit(node)

    Replace().visit(tree)
    return tree


def smaller_sizes(numbers: list[int]) -> Iterator[Sizes]:
    """Ways to shrink it, the largest first. Equal numbers stay equal, and small ones, such as a stride, stay."""
    seen: list[Sizes] = [{}]
    for by_value in _ways_to_shrink(sorted(set(numbers), reverse=True)):
        if (sizes := {place: by_value[one] for place, one in enumerate(numbers) if one in by_value}) not in seen:
            seen.append(sizes)
            yield sizes


def shortest_sizes(numbers: list[int], within: Sizes) -> Iterator[Sizes]:
    """Ways to shrink it further, the smallest first, and last `within` itself."""
    now = [within.get(place, one) for place, one in enumerate(numbers)]
    for cap in _CAPS[::-2]:
        long = [place for place, one in enumerate(now) if one > cap]
        yield {**within, **{place: _halved(numbers[place], cap) for place in long}}
        yield {**within, **dict.fromkeys(long, cap)}
    yield within


def whole_tiles(numbers: list[int], within: Sizes) -> Iterator[Sizes]:
    """Ways in which multiples of a tile stay that, and different ones stay different. The largest tile comes first."""
    for tile in _CAPS[1:]:
        multiples = sorted({numbers[place] for place in within if numbers[place] % tile == 0})
        new = {value: min(value, tile * rank) for rank, value in enumerate(multiples, 1)}
        yield {place: new.get(numbers[place], one) for place, one in within.items()}


def _halved(value: int, cap: int) -> int:
    return value >> math.ceil(math.log2(value / cap))


def _ways_to_shrink(values: list[int]) -> Iterator[Mapping[int, int]]:
    for cap in _CAPS:
        halved = {value: _halved(value, cap) for value in values if value > cap}
        yield _kept_apart(halved, values, cap)
        yield halved
        yield dict.fromkeys(halved, cap)  # which a number of groups divides
    for divisor in (2, 4, 8, 16):  # this keeps ratios, as of a width that is doubled to match the channels
        yield {value: max(1, value // divisor) for value in values if value > _CAPS[-1]}


def _kept_apart(halved: Mapping[int, int], values: list[int], cap: int) -> Mapping[int, int]:
    """With different numbers still different where there is room, since a square hides swapped dimensions."""
    step, taken, apart = max(1, cap // 8), {value for value in values if value <= cap}, {}
    for value, small in halved.items():
        apart[value] = next((one for one in range(small, cap // 4, -step) if one not in taken), small)
        taken.add(apart[value])
    return apart

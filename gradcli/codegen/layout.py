"""What a program keeps when it is written: its live statements, the values with names, and its scratch arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from math import prod

from gradcli.codegen.program import Block, Nested, Program, Scalar, Storage, Store, Value

Statement = Value | Store | Nested
_LONGEST = 24  # An expression of more operations is split.
_LONGEST_ADDRESS = 8  # Up to this length, arithmetic on counters is written wherever it is needed.


def _values(args: Collection[Scalar]) -> Iterator[Value]:
    return (x for x in args if isinstance(x, Value))


def _everything(block: Block) -> Iterator[Statement]:
    for statement in block.statements:
        yield statement
        if isinstance(statement, Nested):
            yield from _everything(statement.block)


class Layout:
    """`statements` has what is written for each block. A value that is not among them is written where it is used.

    Scratch arrays that are never in use at once share a slot. `slots` has the size of each, and `slot_of` an array's.
    """

    def __init__(self, program: Program, wants_name: Collection[Value]) -> None:
        self.wants_name = wants_name
        self.statements: dict[Block, list[Statement]] = {}
        self.named: set[Value] = set()
        self.lengths: dict[Value, int] = {}  # of the values that are written out
        self.repeatable: set[Value] = set()
        self.slots: list[int] = []
        self.slot_of: dict[Storage, int] = {}
        self.live = self._live(program.body)
        self.uses: Counter[Value] = Counter()
        self.used_inside: set[Value] = set()  # These are read in a block within their own.
        self._count_uses(program.body)
        self._choose_names(program.body)
        self._share_scratch(program.body, [])

    @staticmethod
    def _live(body: Block) -> set[Value | Storage | Block]:
        """What the results depend on."""
        needs: dict[object, list[Value | Storage | Block]] = {}
        pending: list[Value | Storage | Block] = []
        blocks = [body]
        for block in blocks:  # It grows as it is walked.
            for statement in block.statements:
                if isinstance(statement, Value):
                    needs[statement] = [*_values(statement.args), *filter(None, [statement.storage])]
                elif isinstance(statement, Store):
                    needs.setdefault(statement.storage, []).extend([*_values(statement.args), block])
                    pending += [statement.storage] * (statement.storage.role == "result")
                else:
                    needs[statement.block] = [*_values(statement.args), *filter(None, [statement.storage]), block]
                    blocks.append(statement.block)
        live: set[Value | Storage | Block] = set()
        while pending:
            if (thing := pending.pop()) not in live:
                live.add(thing)
                pending += needs.get(thing, ())
        return live

    def _is_live(self, statement: Statement) -> bool:
        if isinstance(statement, Value):
            return statement in self.live
        return (statement.storage if isinstance(statement, Store) else statement.block) in self.live

    def _count_uses(self, block: Block) -> None:
        for statement in filter(self._is_live, block.statements):
            for x in _values(statement.args):
                self.uses[x] += 1
                if x.block is not block or isinstance(statement, Nested):
                    self.used_inside.add(x)
            if isinstance(statement, Nested):
                self._count_uses(statement.block)

    def _choose_names(self, block: Block) -> None:
        statements = list(filter(self._is_live, block.statements))
        waiting: dict[Value, set[Storage]] = {}  # Each is not yet used, and reads this storage.
        for statement in statements:
            reads = set().union(*(waiting.pop(x, ()) for x in _values(statement.args)))
            if isinstance(statement, Value):
                self._place(statement)
                if statement.storage and statement.storage.role in ("scratch", "variable"):
                    reads.add(statement.storage)
                if reads and statement not in self.named:
                    waiting[statement] = reads
                continue
            if isinstance(statement, Nested):
                self._choose_names(statement.block)
            inner = _everything(statement.block) if isinstance(statement, Nested) else [statement]
            written = {store.storage for store in inner if isinstance(store, Store)}
            for value in [value for value, reads in waiting.items() if reads & written]:
                del waiting[value]
                self.named.add(value)
        self.statements[block] = [x for x in statements if not isinstance(x, Value) or x in self.named]

    def _place(self, value: Value) -> None:
        operands = [x for x in _values(value.args) if x.op != "counter"]
        length = 1 + sum(self.lengths.get(x, 0) for x in operands if x not in self.named)
        is_fixed = value.storage.role in ("input", "table") if value.storage else value.kind == "i"
        if is_fixed and value.op != "where" and length <= _LONGEST_ADDRESS and self.repeatable.issuperset(operands):
            self.repeatable.add(value)
        elif self.uses[value] > 1 or value in self.used_inside or length > _LONGEST or value in self.wants_name:
            self.named.add(value)
        self.lengths[value] = length

    def touched(self, statement: Statement) -> Iterator[Storage]:
        """The storage that a statement reads or writes, as it is written out."""
        if isinstance(statement, Nested):
            for inner in self.statements[statement.block]:
                yield from self.touched(inner)
        elif statement.storage:
            yield statement.storage
        for x in _values(statement.args):
            if x not in self.named:
                yield from self.touched(x)

    def _share_scratch(self, block: Block, free: list[int]) -> None:
        statements = self.statements[block]
        own = [
            [x for x in dict.fromkeys(self.touched(statement)) if x.role == "scratch" and x.block is block]
            for statement in statements
        ]
        last = {storage: place for place, storages in enumerate(own) for storage in storages}
        for place, statement in enumerate(statements):
            for storage in own[place]:
                if storage not in self.slot_of:
                    self.slot_of[storage] = self._take_slot(max(prod(storage.shape), 1), free)
            if isinstance(statement, Nested):
                self._share_scratch(statement.block, free)
            free += [self.slot_of[storage] for storage in own[place] if last[storage] == place]

    def _take_slot(self, size: int, free: list[int]) -> int:
        if not free:
            self.slots.append(size)
            return len(self.slots) - 1
        slot = min(free, key=lambda slot: (self.slots[slot] < size, abs(self.slots[slot] - size)))
        free.remove(slot)
        self.slots[slot] = max(self.slots[slot], size)
        return slot

"""Reads the machine code of the Hopper kernels, and follows each of its paths."""

import re
from dataclasses import dataclass, replace

MOST_REGISTERS = 255


@dataclass(frozen=True)
class Instruction:
    address: int
    guarded: bool
    opcode: str
    operands: str

    def last_number(self):
        return int(re.findall(r"0x\w+", self.operands)[-1], 16)

    def registers(self):
        """Those that it names, with the neighbours that a wide operand takes along."""
        named = re.findall(r"(\[)?\bR(\d+)(\.64)?", self.operands)
        widths = [2 if pair else 1 for _, _, pair in named]
        values = [index for index, (bracket, _, _) in enumerate(named) if not bracket]
        if shape := re.match(r"HGMMA\.64x(\d+)", self.opcode):
            # The sums, as the result and perhaps as the addend; any other is the operand A.
            widths = [int(shape[1]) // 2 if name == named[0] else 4 for name in named]
        elif values:
            widths[values[0]] = self.value_width()
            if "WIDE" in self.opcode and re.search(r", R\d+(\.reuse)?$", self.operands):
                widths[-1] = 2
        return {int(n) + i for (_, n, _), w in zip(named, widths, strict=True) for i in range(w)}

    def value_width(self):
        if self.opcode.startswith(("U", "SYNCS")):
            return 1
        if re.search(r"\.128|MT?88\.4", self.opcode):
            return 4
        return 2 if re.search(r"\.64|WIDE|^CS2R$", self.opcode) else 1


def kernels_in(listing):
    """From the output of `cuobjdump -sass`: each kernel's instructions, by its name."""
    kernels = {}
    for part in listing.split("Function : ")[1:]:
        found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([\w.]+) ?(.*?) ?;", part)
        kernels[part.split()[0]] = [
            Instruction(int(address, 16), bool(guard), opcode, operands)
            for address, guard, opcode, operands in found
        ]
    return kernels


@dataclass(frozen=True)
class State:
    address: int = 0
    committed: tuple = ()  # the registers of each group of products in flight, oldest first
    open: frozenset = frozenset()
    limit: int = MOST_REGISTERS


def successors(instruction, following):
    kind = instruction.opcode.split(".")[0]
    assert kind not in ("BRX", "JMX", "JMP"), "an indirect branch cannot be followed"
    falls_through = instruction.guarded or kind not in ("BRA", "EXIT", "RET")
    falls_through |= kind == "BRA" and "," in instruction.operands
    taken = [instruction.last_number()] if kind in ("BRA", "CALL") else []
    return taken + ([following] if falls_through and following is not None else [])


def after(instruction, used, state, slack):
    if instruction.opcode.startswith("HGMMA"):
        state = replace(state, open=state.open | used)
        if "gsb0" in instruction.operands:
            assert len(state.committed) < 16, "products are started in a loop that never waits"
            return replace(state, committed=(*state.committed, state.open), open=frozenset())
    elif instruction.opcode.startswith("WARPGROUP.DEPBAR"):
        pending = instruction.last_number() + slack
        return replace(state, committed=state.committed[-pending:] if pending else ())
    elif instruction.opcode.startswith("USETMAXREG"):
        return replace(state, limit=instruction.last_number())
    return state


def hazards(code, slack=0):
    """What is wrong on any path. With `slack`, each wait leaves that many more groups in flight."""
    following = [instruction.address for instruction in code[1:]] + [None]
    steps = {
        one.address: (one, frozenset(one.registers()), successors(one, address))
        for one, address in zip(code, following, strict=True)
    }
    found = set()
    seen = set()
    states = [State()]
    while states:
        state = states.pop()
        if state in seen:
            continue
        seen.add(state)
        instruction, used, addresses = steps[state.address]
        in_flight = (state.open, *state.committed)
        if not instruction.opcode.startswith("HGMMA") and any(used & g for g in in_flight):
            found.add(f"{state.address:#x} {instruction.opcode} uses a wgmma's register too soon")
        if max(used, default=0) >= state.limit:
            found.add(f"{state.address:#x} {instruction.opcode} uses a register past setmaxnreg")
        state = after(instruction, used, state, slack)
        states += [replace(state, address=address) for address in addresses]
    reached = {state.address for state in seen}
    for one in code:
        if one.opcode.startswith("HGMMA") and one.address not in reached:
            found.add(f"{one.address:#x} {one.opcode} is on no path")
    return sorted(found)

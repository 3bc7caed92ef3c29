"""An opcode's modifiers, as lowering takes them one by one."""

from collections.abc import Collection

from ptxscope.ptx.decode import decode

INTEGERS = [f"{letter}{size}" for letter in "us" for size in (16, 32, 64)]
BITS = ["b16", "b32", "b64"]


class Unsupported(Exception):
    """The emulator does not know an instruction or an operand. It never guesses."""


class Modifiers:
    """Each modifier must be taken by the code that gives it meaning; one left over is unknown."""

    def __init__(self, text: str) -> None:
        self.opcode = decode(text)
        self.name, self.types = self.opcode.name, self.opcode.types
        self.left = list(self.opcode.modifiers)

    def take(self, *choices: str) -> str | None:
        word = next((word for word in self.left if word in choices), None)
        if word:
            self.left.remove(word)
        return word

    def need(self, *choices: str) -> str:
        if word := self.take(*choices):
            return word
        raise self.unknown()

    def type(self, allowed: Collection[str]) -> str:
        if len(self.types) != 1 or self.types[0] not in allowed:
            raise self.unknown()
        return self.types[0]

    def order(self, *allowed: str) -> str:
        if self.opcode.order is None or self.opcode.order not in allowed:
            raise self.unknown()
        return self.opcode.order

    def ignore(self, *prefixes: str) -> None:
        """Drops the modifiers with these prefixes, as hints that cannot change a result."""
        self.left = [word for word in self.left if not word.startswith(prefixes)]

    def unknown(self) -> Unsupported:
        return Unsupported(f"the emulator does not know `{self.opcode.text}`")

    def finish(self) -> None:
        if self.left:
            text = self.opcode.text
            raise Unsupported(f"the emulator does not know `.{self.left[0]}` in `{text}`")

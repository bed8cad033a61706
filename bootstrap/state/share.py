"""The value of a flag such as --max-absent, which is a count or a percentage."""

from dataclasses import dataclass

from bootstrap.errors import Refused


@dataclass(frozen=True)
class Share:
    """A count, or a percentage of a total. A percentage above 0 is rounded down, but never to less than one."""

    amount: int
    percent: bool = False

    @classmethod
    def parse(cls, text: str, flag: str) -> "Share":
        number = text.strip().removesuffix("%").strip()
        if not number.isdecimal() or ("%" in text and int(number) > 100):
            raise Refused(f"{flag} is {text!r}; it needs a count such as 2 or a percentage such as 10%.")
        return cls(int(number), "%" in text)

    def of(self, total: int) -> int:
        return max(1, total * self.amount // 100) if self.percent and self.amount else self.amount


DEFAULT_MAX_ABSENT = Share(10, percent=True)

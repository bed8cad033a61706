"""`nvidia-smi mig`: GPU instances, each with at most one compute instance that fills it."""

from typing import NamedTuple

from . import clients
from .driver import Gpu, Instance
from .hardware import Model, uuid
from .system import Failure, options, unknown

NOT_FOUND, IN_USE, NO_ROOM = 6, 19, 23
MEDIA_PROFILE = 20
LISTINGS = (["-lgi"], ["--list-gpu-instances"])


class Profile(NamedTuple):
    name: str
    size: int
    # Maps each GPU slice at which an instance of this profile can start to the id that the instance gets there. The
    # preferred slices come first.
    places: dict[int, int]


def profiles(model: Model) -> dict[int, Profile]:
    one, two, four, eight = model.mig_gb
    singles = {start: 7 + start for start in (6, 4, 5, 0, 1, 2, 3)}
    return {
        19: Profile(f"1g.{one}gb", 1, singles),
        MEDIA_PROFILE: Profile(f"1g.{one}gb+me", 1, singles),
        15: Profile(f"1g.{two}gb", 2, {6: 6, 4: 5, 0: 3, 2: 4}),
        14: Profile(f"2g.{two}gb", 2, {4: 5, 0: 3, 2: 4}),
        9: Profile(f"3g.{four}gb", 4, {4: 2, 0: 1}),
        5: Profile(f"4g.{four}gb", 4, {0: 1}),
        0: Profile(f"7g.{eight}gb", 8, {0: 0}),
    }


def devices(gpu: Gpu) -> list[Instance]:
    """Returns the MIG devices that CUDA can use, in the order of their indexes."""
    return sorted((each for each in gpu["instances"] if each["uuid"]), key=lambda each: each["id"])


def is_busy(gpu: Gpu) -> bool:
    return any(minor == gpu["minor"] for _, minor in clients.jobs())


def command(words: list[str], model: Model, gpus: dict[int, Gpu]) -> None:
    spellings = {
        "-cgi": "create",
        "--create-gpu-instance": "create",
        "-gi": "only",
        "--gpu-instance-id": "only",
    }
    given, flags = options(words, spellings)
    enabled = {index: gpu for index, gpu in gpus.items() if gpu["mig"]}
    if not enabled:
        message = "No MIG-enabled devices found."
        if flags not in LISTINGS:
            raise Failure(message, NOT_FOUND)
        print(message)
        return
    table = profiles(model)
    chosen = [
        (index, gpu, instance)
        for index, gpu in enabled.items()
        for instance in gpu["instances"]
        if "only" not in given or str(instance["id"]) in given["only"].split(",")
    ]
    if "create" in given and flags in ([], ["-C"], ["--default-compute-instance"]):
        for index, gpu in enabled.items():
            for wanted in given["create"].split(","):
                instance = _create(index, gpu, wanted, table)
                if flags:
                    _create_compute(index, gpu, instance, table)
    elif flags in LISTINGS:
        _list(chosen, table)
    elif flags in (["-cci"], ["--create-compute-instance"]):
        for each in chosen:
            _create_compute(*each, table)
    elif flags in (["-dci"], ["--destroy-compute-instance"]):
        _destroy_compute([each for each in chosen if each[2]["uuid"]])
    elif flags in (["-dgi"], ["--destroy-gpu-instance"]):
        _destroy(chosen)
    else:
        raise unknown("nvidia-smi mig", words)


def _create(index: int, gpu: Gpu, wanted: str, table: dict[int, Profile]) -> Instance:
    name, _, place = wanted.removeprefix("MIG ").partition(":")
    unable = f"Unable to create a GPU instance on GPU {index:2} using profile {wanted}"
    number = next((number for number, each in table.items() if name in (str(number), each.name)), None)
    if number is None:
        raise Failure(f"{unable}: Invalid Argument\nFailed to create GPU instances: Invalid Argument", 2)
    profile, present = table[number], gpu["instances"]
    taken = {each["start"] + offset for each in present for offset in range(table[each["profile"]].size)}
    free = [
        start
        for start in profile.places
        if taken.isdisjoint(range(start, start + profile.size)) and place in ("", str(start))
    ]
    if not free or (number == MEDIA_PROFILE and any(each["profile"] == number for each in present)):
        reason = "Insufficient Resources"
        raise Failure(f"{unable}: {reason}\nFailed to create GPU instances: {reason}", NO_ROOM)
    instance = Instance(id=profile.places[free[0]], profile=number, start=free[0], uuid="")
    present.append(instance)
    print(
        f"Successfully created GPU instance ID {instance['id']:2} on GPU {index:2} "
        f"using profile MIG {profile.name} (ID {number:2})"
    )
    return instance


def _create_compute(index: int, gpu: Gpu, instance: Instance, table: dict[int, Profile]) -> None:
    name = table[instance["profile"]].name
    instance["uuid"] = "MIG-" + uuid(f"{gpu['address']} {name} {instance['id']}")
    print(
        f"Successfully created compute instance ID  0 on GPU {index:2} GPU instance ID {instance['id']:2} "
        f"using profile MIG {name} (ID {min(int(name[0]) - 1, 4):2})"
    )


def _destroy_compute(chosen: list[tuple[int, Gpu, Instance]]) -> None:
    if not chosen:
        raise Failure("No compute instances found: Not Found", NOT_FOUND)
    for index, gpu, instance in chosen:
        what = f"compute instance ID  0 from GPU {index:2} GPU instance ID {instance['id']:2}"
        if is_busy(gpu):
            raise Failure(f"Unable to destroy {what}: In use by another client", IN_USE)
        instance["uuid"] = ""
        print(f"Successfully destroyed {what}")


def _destroy(chosen: list[tuple[int, Gpu, Instance]]) -> None:
    if not chosen:
        raise Failure("No GPU instances found: Not Found", NOT_FOUND)
    for index, gpu, instance in chosen:
        what = f"GPU instance ID {instance['id']:2} from GPU {index:2}"
        if instance["uuid"]:
            raise Failure(f"Unable to destroy {what}: In use by another client", IN_USE)
        gpu["instances"].remove(instance)
        print(f"Successfully destroyed {what}")


def _list(chosen: list[tuple[int, Gpu, Instance]], table: dict[int, Profile]) -> None:
    if not chosen:
        raise Failure("No GPU instances found: Not Found", NOT_FOUND)
    rule = f"+{'-' * 55}+"
    print(rule)
    print("| GPU instances:                                        |")
    print("| GPU   Name             Profile  Instance   Placement  |")
    print("|                          ID       ID       Start:Size |")
    print(f"|{'=' * 55}|")
    for index, _, each in chosen:
        name, size, _ = table[each["profile"]]
        print(f"| {index:3}  MIG {name:<14}{each['profile']:4}{each['id']:9}{each['start']:11}:{size:<6}|")
        print(rule)

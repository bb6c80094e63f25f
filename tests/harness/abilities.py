"""The one table of what each back end can do. Where an ability is lacking, a test asserts the
refusal or the warning."""

import enum
import os
import re

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


class Ability(enum.Enum):
    CONTAINER = "its own root, processes and host name, in which the program is root"
    MOUNTS = "--mount"
    CHOICE_OF_USER = "--user"
    SOCKETS = "loopback and Unix sockets"
    TERMINALS = "pseudo-terminals"
    SHARED_MEMORY = "/dev/shm, and so POSIX semaphores"
    MANY_IDS = "files and processes of several users"
    CHANGING_USR = "changing the files that /usr has from the host"
    PRIVATE_USR = "hiding the files of /usr that not everyone may read"
    LIMITS = "--memory, --cpus and --pids"
    CONFINED_SIGNALS = "keeping signals from the caller's other processes"
    SNAPSHOTS = "snapshots and forks"
    RENAMING_LOWER_FOLDERS = "rename(2) of a folder that came from an image or a snapshot"
    KERNEL_DISK_LIMITS = "a write past --disk that fails, where otherwise the writer is killed"


def abilities(backend: str, *, root: bool, subordinate_ids: bool, cgroups: bool) -> set[Ability]:
    native = backend == "native"
    table = {
        Ability.CONTAINER: native,
        Ability.MOUNTS: native,
        Ability.CHOICE_OF_USER: native,
        Ability.SOCKETS: native,
        Ability.TERMINALS: native,
        Ability.SHARED_MEMORY: native,
        Ability.MANY_IDS: native and (root or subordinate_ids),
        Ability.CHANGING_USR: native and root,
        Ability.PRIVATE_USR: native or not root,
        Ability.LIMITS: cgroups,
        Ability.CONFINED_SIGNALS: native or root or KERNEL >= (6, 12),
        Ability.SNAPSHOTS: native,
        Ability.RENAMING_LOWER_FOLDERS: native and root,
        Ability.KERNEL_DISK_LIMITS: native and root,
    }
    return {ability for ability, held in table.items() if held}

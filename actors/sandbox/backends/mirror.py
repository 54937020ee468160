"""Readable copies of what root's agent must borrow, where root's umask keeps others out.

The originals are the user's, so their modes are not ours to change.
"""

import os
import shutil
import stat

from sandreel.actors.sandbox.backends.owners import Tree, walk


def _umask() -> int:
    with open("/proc/self/status") as status:  # os.umask can only read it by changing it.
        return next(int(line.split()[1], 8) for line in status if line.startswith("Umask:"))


def is_private(host: str) -> bool:
    """Whether others cannot read all of `host`, or all that is about to be added to it."""
    for entry in walk(Tree(host, "")):
        mode = entry.status.st_mode
        needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(mode) else 0)
        if mode & needed != needed:
            return True
    return bool(_umask() & stat.S_IROTH)


def refresh(host: str, copy: str) -> None:
    """Copy what is new or changed."""
    for entry in walk(Tree(host, "")):
        source, target = (os.path.join(root, entry.path).rstrip("/") for root in (host, copy))
        old = os.lstat(target) if os.path.lexists(target) else None
        if stat.S_ISDIR(entry.status.st_mode):
            os.makedirs(target, exist_ok=True)
            os.chmod(target, 0o755)
        elif stat.S_ISREG(entry.status.st_mode):
            if old and old.st_mtime_ns == entry.status.st_mtime_ns:
                continue
            # A git object is never rewritten in place: another command may be reading it.
            draft = f"{copy}.new" if entry.path else target
            try:
                shutil.copyfile(source, draft)
            except FileNotFoundError:
                continue
            os.chmod(draft, 0o755 if entry.status.st_mode & stat.S_IXUSR else 0o644)
            os.utime(draft, ns=(entry.status.st_atime_ns, entry.status.st_mtime_ns))
            os.replace(draft, target)
        elif stat.S_ISLNK(entry.status.st_mode) and not old:
            os.symlink(os.readlink(source), target)

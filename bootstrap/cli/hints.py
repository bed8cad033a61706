"""The next commands that `bootstrap` suggests when it ends. Each must work exactly as printed."""

import shlex
import shutil
import sys
from pathlib import Path


def command(*arguments: str) -> str:
    """Returns a `bootstrap` command line.

    The program is named as the user started it, since a virtual environment is often not on PATH.
    """
    started = Path(sys.argv[0])
    if started.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "bootstrap", *arguments])
    on_path = shutil.which(started.name)
    is_on_path = on_path and Path(on_path).resolve() == started.resolve()
    return shlex.join([started.name if is_on_path else sys.argv[0], *arguments])


def reaching_the_cluster(inventory: Path, is_proxied: bool) -> str:
    """Returns the instructions for using kubectl.

    If SSH reaches the control planes through a proxy or a jump host, the API needs a tunnel too.
    """
    fetch = command("kubeconfig", str(inventory), "-o", "admin.conf")
    if is_proxied:
        lines = ["To reach the cluster, leave this running:", f"  {fetch} --tunnel"]
    else:
        lines = ["To reach the cluster (add --tunnel if its network is not routed to you):", f"  {fetch}"]
    if not shutil.which("kubectl"):
        lines.append(
            "This machine has no kubectl on PATH for that file. On a control plane, root can run kubectl."
        )
    else:
        if is_proxied:
            lines.append("Then, in another terminal:")
        lines.append("  kubectl --kubeconfig admin.conf get nodes")
    return "\n".join(lines)

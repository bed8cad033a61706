"""Usage: write_role_order.py. Copies the planner's order of roles to playbooks/vars/role_order.yml.

playbooks/build.yml reads that copy, because the collection cannot import the bootstrap package.
"""

from pathlib import Path

from bootstrap.cluster.plan.role_work import ROLES

TARGET = Path(__file__).resolve().parents[1] / "playbooks/vars/role_order.yml"
HEADER = """\
---
# Written by scripts/write_role_order.py from ROLES in bootstrap/cluster/plan/role_work.py. Do not edit.
bootstrap_role_order:
"""

if __name__ == "__main__":
    TARGET.write_text(HEADER + "".join(f"  - {name}\n" for name in ROLES))

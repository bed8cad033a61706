---
# Every scenario runs its role with plain ansible-playbook, on a lab of its own unless `make` joins it to others.
# A scenario sets LAB_OPTIONS if it needs more than one bare host.
prerun: false
role_name_check: 1
ansible:
  cfg:
    defaults:
      roles_path: ${MOLECULE_PROJECT_DIRECTORY}/roles
      strategy: mitogen_linear
      strategy_plugins: ${MOLECULE_PROJECT_DIRECTORY}/molecule/harness/strategy
      host_key_checking: true
      deprecation_warnings: false
      internal_poll_interval: 0.01
      gathering: smart
    privilege_escalation:
      become: true
    ssh_connection:
      pipelining: true
  env:
    ANSIBLE_HOST_KEY_CHECKING: "True"
    LAB_DIR: ${MOLECULE_PROJECT_DIRECTORY}/build/molecule-lab
    LAB_OPTIONS: --control-plane 1 --workers 0 --no-pods
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/build/molecule-lab/inventory.ini
  playbooks:
    create: ../harness/create.yml
    destroy: ../harness/destroy.yml
scenario:
  test_sequence: [create, prepare, converge, idempotence, verify, destroy]

---
- name: Verify the toolkit
  hosts: workers
  tasks:
    - name: A version below the security floor is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: nvidia_toolkit
        refusal: CVE-2026-24260
        nvidia_toolkit_version: 1.17.8

    - name: The wanted version is held, and CDI lists the GPU
      ansible.builtin.shell: |
        set -ex
        { apt-mark showhold; nvidia-ctk --version; nvidia-ctk cdi list; } >/run/toolkit
        test "$(grep -c nvidia-container /run/toolkit)" = 4
        grep 'version 1.20.1' /run/toolkit
        grep -x nvidia.com/gpu=0 /run/toolkit
      changed_when: false

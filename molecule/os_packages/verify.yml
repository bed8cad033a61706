---
- name: Verify
  hosts: all
  tasks:
    - name: A version that the repository lacks is refused, with those that it has
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: os_packages
        refusal: hello 9.99 is not in the apt sources, which offer 2.10
        os_packages: {hello: "9.99"}

    - name: The program is still the exact version, and is held
      ansible.builtin.shell: |
        set -ex
        test "$(hello)" = "Hello, world!"
        case "$(dpkg-query -W -f '${Version}' hello)" in 2.10-*) ;; *) exit 1 ;; esac
        test "$(apt-mark showhold)" = hello
      changed_when: false

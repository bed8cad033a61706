---
# Runs `refused_role` (its `refused_tasks`, if given), which has to fail with `refusal` in its message.
- name: Expect a refusal
  block:
    - name: Run the role
      ansible.builtin.include_role:
        name: "{{ refused_role }}"
        tasks_from: "{{ refused_tasks | default('main') }}"

    - name: Report that it went ahead
      ansible.builtin.fail:
        msg: The role did not refuse.
  rescue:
    - name: Check the reason
      ansible.builtin.assert:
        that: refusal in ansible_failed_result.msg
        fail_msg: "{{ ansible_failed_result.msg }}"

---
# Runs the role `refused_role`, or only its task file `refused_tasks` if that is given. The role must fail, and its
# error message must contain the text `refusal`.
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

import pytest

from bootstrap.host.os.kernel_boot import menu_entry
from bootstrap.host.shell import HostError

SUBMENU = "submenu 'Erweiterte Optionen' $menuentry_id_option 'gnulinux-advanced-1f2e' {\n"
ENTRIES = "".join(
    f"menuentry 'Debian, mit Linux {release}' $menuentry_id_option 'gnulinux-{release}-{kind}-1f2e' {{\n}}\n"
    for release in ("6.12.48+deb13-amd64", "6.12.43+deb13-amd64")
    for kind in ("recovery", "advanced")
)


def test_an_older_kernel_is_chosen_by_id():
    entry = "gnulinux-6.12.43+deb13-amd64-advanced-1f2e"
    assert menu_entry(SUBMENU + ENTRIES, "6.12.43+deb13-amd64") == f"gnulinux-advanced-1f2e>{entry}"
    assert menu_entry(ENTRIES, "6.12.43+deb13-amd64") == entry


@pytest.mark.parametrize("menu", ["", SUBMENU + ENTRIES])
def test_a_kernel_that_is_not_in_the_menu_is_named(menu):
    with pytest.raises(HostError, match=r"no entry for kernel 6\.12\.4\."):
        menu_entry(menu, "6.12.4")

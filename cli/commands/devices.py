"""`partita devices`."""

from partita.cli.console import console


def devices() -> None:
    """List the devices that can be used here, and why the rest cannot."""
    from partita.cli.reports.tables import print_table
    from partita.devices.registry import survey

    rows = [(item.name, "yes" if item.usable else "no", item.detail) for item in survey()]
    print_table(console(stderr=False), "Devices", ["name", "usable", "what runs it, or why not"], rows)

"""A MkDocs hook that appends every command's `--help` to flags.md."""

import click

from obbtool.cli import cli

WIDTH = 88


def describe_commands() -> str:
    """Return Markdown with a section for each command, in the order of `obbtool --help`."""
    parent = click.Context(cli, info_name="obbtool", terminal_width=WIDTH, **cli.context_settings)
    sections = []
    for name in cli.list_commands(parent):
        command = cli.get_command(parent, name)
        context = click.Context(command, parent, info_name=name, **command.context_settings)
        # Four backticks, so that nothing in the help can end the block and be read as Markdown.
        sections.append(f"## {name}\n\n````text\n{command.get_help(context)}\n````\n")
    return "\n".join(sections)


def on_page_markdown(markdown: str, page, **_) -> str:
    if page.file.src_uri != "flags.md":
        return markdown
    return f"{markdown}\n{describe_commands()}"

"""The command that shows and clears the cache."""

from collections import Counter

import click


@click.command()
@click.option("--clear", is_flag=True, help="Delete every entry. Only time is lost.")
def cache(clear: bool) -> None:
    """Show what the cache holds, or clear it."""
    from ..core.cache import Cache

    store = Cache.default()
    if clear:
        store.shrink(0)
    sizes: Counter[str] = Counter()
    for path, entry in store.entries().items():
        sizes[path.parent.name] += entry.st_size
    click.echo(
        f"{store.root}: {sizes.total() / 1e6:,.1f} MB of at most {store.limit / 1e6:,.0f} MB"
    )
    for kind, size in sizes.most_common():
        click.echo(f"{size / 1e6:12,.1f} MB  {kind}")

"""Names of views, and their order in the published files."""


def get_view_name(index: int) -> str:
    """Return the name of camera `index` in directories and metadata, such as `view_0`."""
    return f"view_{index}"


def get_published_view_order(view_count: int) -> list[int]:
    """Return the indices of `view_count` cameras in the order of the published `vis` axis: 0, 1, 10, 11, 2, ..."""
    return sorted(range(view_count), key=get_view_name)

"""The commands. Each parses its arguments, calls one API function, and prints the result."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import mvkubric
from mvkubric.cli.options import (
    AddressOption,
    CamerasOption,
    DatasetArgument,
    ImageOption,
    JsonOption,
    KeepOption,
    LinkOption,
    OutOption,
    RecipeArgument,
    RuntimeOption,
    ScenesOption,
    SetOption,
    TimeoutOption,
    WorkersOption,
    parse_overrides,
)
from mvkubric.cli.output import print_dry_run, print_json, print_score, print_skipped, print_status, show_progress
from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.convert.exports import FormatName

app = typer.Typer(help=mvkubric.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
assets_app = typer.Typer(help="Download assets, or import your own.", no_args_is_help=True)
app.add_typer(assets_app, name="assets")


@app.command("generate")
def run_generate(
    recipe: RecipeArgument,
    out: Annotated[Path | None, typer.Option(help="The dataset's directory.")] = None,
    scenes: ScenesOption = None,
    settings: SetOption = None,
    workers: WorkersOption = None,
    address: AddressOption = None,
    image: ImageOption = None,
    runtime: RuntimeOption = None,
    keep: KeepOption = None,
    timeout: TimeoutOption = None,
    node_wait: Annotated[float, typer.Option(help="Seconds to wait while a cluster has no usable node.")] = 300,
    prepare_only: Annotated[
        bool, typer.Option("--prepare-only", help="Leave the scenes to `mvkubric worker`.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the recipe and its cost, and generate nothing.")
    ] = False,
) -> None:
    """Generate a dataset, or the scenes that it lacks."""
    resolved_recipe = mvkubric.load_recipe(recipe, parse_overrides(settings), scenes)
    if dry_run:
        print_dry_run(resolved_recipe, mvkubric.estimate(resolved_recipe, keep, out=out, workers=workers))
        return
    if out is None:
        raise MvkubricError("--out is missing; give the dataset's directory, or use --dry-run")
    with show_progress() as progress:
        result = mvkubric.generate(
            resolved_recipe,
            out,
            keep=keep,
            workers=workers,
            address=address,
            image=image,
            runtime=runtime,
            timeout=timeout,
            node_wait=node_wait,
            prepare_only=prepare_only,
            progress=progress,
        )
    state = "is prepared for" if prepare_only else "holds"
    print(f"{result.root} {state} the {result.scenes:,} scenes asked for; this run generated {len(result.made):,}.")


@app.command("worker")
def run_worker(
    directory: DatasetArgument,
    scenes: ScenesOption = None,
    part: Annotated[
        str, typer.Option(metavar="I/N", help="Take every Nth scene, starting at the Ith (from 0).")
    ] = "0/1",
    image: ImageOption = None,
    runtime: RuntimeOption = None,
    timeout: TimeoutOption = None,
) -> None:
    """Generate scenes of a prepared dataset, without Ray."""
    with show_progress() as progress:
        results = mvkubric.work(
            directory, scenes=scenes, part=part, image=image, runtime=runtime, timeout=timeout, progress=progress
        )
    print(f"Generated {len(results):,} scenes.")


@app.command("pack")
def run_pack(
    directory: DatasetArgument,
    shard_size: Annotated[str | None, typer.Option(help="Such as 4GB. The dataset remembers it.")] = None,
    keep: Annotated[
        Literal["both", "shards"] | None, typer.Option(help="What stays on disk. The dataset remembers it.")
    ] = None,
) -> None:
    """Pack loose trials into shards, with an index and checksums."""
    with show_progress() as progress:
        manifests = mvkubric.pack(directory, shard_size=shard_size, keep=keep, progress=progress)
    print(f"{sum(len(manifest.trials) for manifest in manifests):,} trials are in {len(manifests):,} shards.")


@app.command("status")
def run_status(directory: DatasetArgument, as_json: JsonOption = False) -> None:
    """Show what is done, running and failed."""
    run_status = mvkubric.status(directory)
    if as_json:
        print_json(run_status)
        return
    print_status(run_status)
    if run_status.failed:
        print(f"logs: {directory / '.mvkubric' / 'failed'}")


@app.command("setup")
def run_setup(
    kubric: Annotated[bool, typer.Option("--kubric", help="Install Kubric too, with TensorFlow.")] = False,
) -> None:
    """Install Blender now, for nodes that have no network when they need it."""
    with show_progress() as progress:
        directory = mvkubric.install_blender(kubric=kubric, progress=progress)
    print(f"Blender is installed in {directory}.")


@app.command("doctor")
def run_doctor(
    recipe: RecipeArgument = "demo",
    settings: SetOption = None,
    out: Annotated[Path | None, typer.Option(help="Check this output directory too.")] = None,
    image: ImageOption = None,
    runtime: RuntimeOption = None,
) -> None:
    """Check that this machine can generate scenes."""
    with show_progress() as progress:
        checks = mvkubric.doctor(
            recipe, overrides=parse_overrides(settings), out=out, image=image, runtime=runtime, progress=progress
        )
    for check in checks:
        print(f"{'ok' if check.passed else 'FAILED':7}{check.subject:10}{check.finding}")
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)


@app.command("preview")
def run_preview(
    directory: DatasetArgument, out: Annotated[Path | None, typer.Option(help="The default is DIR/preview.gif.")] = None
) -> None:
    """Write a GIF of the first trial's views with their tracks."""
    print(mvkubric.preview(directory, out))


@app.command("verify")
def run_verify(
    directory: DatasetArgument,
    scenes: ScenesOption = None,
    repair: Annotated[bool, typer.Option("--repair", help="Replace damaged and missing trials.")] = False,
    settings: SetOption = None,
    image: ImageOption = None,
    runtime: RuntimeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check checksums, completeness, formats and geometry, and name each bad file."""
    with show_progress() as progress:
        result = mvkubric.verify(
            directory,
            scenes=scenes,
            repair=repair,
            overrides=parse_overrides(settings),
            image=image,
            runtime=runtime,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        for fault in result.faults:
            print(fault.file, fault.problem)
        print(f"{result.trials:,} trials, {result.shards:,} shards, {len(result.faults):,} faults")
    raise typer.Exit(1 if result.faults else 0)


@app.command("subset")
def run_subset(
    directory: DatasetArgument,
    cameras: Annotated[str, typer.Option(help="Which cameras to keep, such as 0-3.")],
    out: OutOption,
    scenes: ScenesOption = None,
    tracks_from: Annotated[
        int | None,
        typer.Option(metavar="N", help="Fix the evaluation tracks and queries: only the first N cameras choose them."),
    ] = None,
    keep: KeepOption = None,
    link: LinkOption = False,
) -> None:
    """Write a dataset with some of the cameras, without rendering."""
    with show_progress() as progress:
        keys = mvkubric.subset(
            directory,
            out,
            cameras=cameras,
            scenes=scenes,
            tracks_from=tracks_from,
            keep=keep,
            link=link,
            progress=progress,
        )
    print(f"{out} holds cameras {cameras} of {len(keys):,} scenes.")


@app.command("extend")
def run_extend(
    directory: DatasetArgument,
    cameras: Annotated[int, typer.Option(help="How many cameras in all.")],
    out: OutOption,
    scenes: ScenesOption = None,
    settings: SetOption = None,
    workers: WorkersOption = None,
    address: AddressOption = None,
    image: ImageOption = None,
    runtime: RuntimeOption = None,
    keep: KeepOption = None,
    link: LinkOption = False,
) -> None:
    """Write a dataset with more cameras, rendering only the new views."""
    with show_progress() as progress:
        result = mvkubric.extend(
            directory,
            out,
            cameras=cameras,
            scenes=scenes,
            overrides=parse_overrides(settings),
            keep=keep,
            link=link,
            workers=workers,
            address=address,
            image=image,
            runtime=runtime,
            progress=progress,
        )
    print(
        f"{result.root} holds {result.scenes:,} scenes with {cameras} cameras; this run generated {len(result.made):,}."
    )


@app.command("report")
def run_report(
    directory: DatasetArgument,
    out: Annotated[Path | None, typer.Option(help="The default is ./report.html, or no page with --json.")] = None,
    scenes: ScenesOption = None,
    cameras: CamerasOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one page with contact sheets, statistics and the ablation curve."""
    from mvkubric.postprocess.visualize.output_files import choose_output_path

    page = out
    if page is None and not as_json:
        page = choose_output_path(Path("report.html"), ".html", is_default=True)
    with show_progress() as progress:
        statistics = mvkubric.report(directory, page, scenes=scenes, cameras=cameras, progress=progress)
    if as_json:
        print_json(statistics)
    else:
        print(page)


@app.command("view")
def run_view(
    directory: DatasetArgument,
    scene: Annotated[str | None, typer.Argument(help="Such as train/31. The default is the first.")] = None,
    cameras: CamerasOption = None,
    video: Annotated[Path | None, typer.Option(help="Write an .mp4 of all views with tracks instead.")] = None,
    port: Annotated[int, typer.Option(help="On loopback. If it is taken, the next free one is used.")] = 8080,
) -> None:
    """Show a trial in 3D in a browser, or write a video of it."""
    mvkubric.view(directory, scene, cameras=cameras, video=video, port=port, announce=typer.echo)
    print(video)


@app.command("score")
def run_score(
    directory: DatasetArgument,
    predictions: Annotated[Path, typer.Argument(help="A directory of <scene id>.npz files, with `pose` and `vis`.")],
    scenes: Annotated[str, typer.Option(help="Which scenes, such as test=1-5.")] = "test",
    cameras: Annotated[
        str | None,
        typer.Option(
            help="Those the tracker saw. The default is 0-3, all of a subset, or all if `vis` has a column for each."
        ),
    ] = None,
    small: Annotated[bool, typer.Option("--small", help="Score the set of 100 tracks.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a tracker's predictions with MVTracker's metrics."""
    result = mvkubric.score(directory, predictions, scenes=scenes, cameras=cameras, small=small)
    if as_json:
        print_json(result)
    else:
        print_score(result)


@app.command("export")
def run_export(
    directory: DatasetArgument,
    format: Annotated[FormatName, typer.Option(case_sensitive=False)],
    out: Annotated[Path, typer.Option(help="The export's directory.")],
    scenes: ScenesOption = None,
    cameras: CamerasOption = None,
) -> None:
    """Write a dataset in the layout of another, with one sequence for each view where that has only one."""
    with show_progress() as progress:
        result = mvkubric.export(directory, out, format=format, scenes=scenes, cameras=cameras, progress=progress)
    print(f"{result.root} holds the {result.sequences:,} sequences asked for; this run wrote {result.written:,}.")


@app.command("import")
def run_import_scenes(
    raw: Annotated[Path, typer.Argument(metavar="RAW_DIR", help="Scenes as MVTracker released them.")],
    out: OutOption,
    keep: KeepOption = None,
) -> None:
    """Convert raw multi-view Kubric scenes to the layout of MV-Kubric."""
    with show_progress() as progress:
        result = mvkubric.import_scenes(raw, out, keep=keep, progress=progress)
    print_skipped(result.skipped)
    print(f"{result.root} holds {len(result.scenes):,} scenes; {len(result.skipped):,} directories were skipped.")


@assets_app.command("fetch")
def run_fetch_assets(
    source: Annotated[str, typer.Argument(help="A manifest's gs:// or https:// address, or a recipe.")],
    scenes: ScenesOption = None,
    settings: SetOption = None,
    image: ImageOption = None,
    runtime: RuntimeOption = None,
) -> None:
    """Download all of a manifest's assets, or those that a recipe's scenes use, into the cache."""
    with show_progress() as progress:
        result = mvkubric.fetch_assets(
            source, scenes=scenes, overrides=parse_overrides(settings), image=image, runtime=runtime, progress=progress
        )
    print(f"{result.assets:,} assets are here; this run downloaded {result.downloaded:,}.", *result.manifests, sep="\n")


@assets_app.command("import")
def run_import_assets(
    directory: Annotated[Path, typer.Argument(help="OBJ, GLB, glTF, PLY, STL, HDR and EXR files, and zipped scans.")],
    out: Annotated[Path, typer.Option(help="The new source's directory.")],
    name: Annotated[str | None, typer.Option(help="For datasets' credits. The default is the name of --out.")] = None,
    license: Annotated[str | None, typer.Option(help="For datasets' credits, such as 'CC BY 4.0'.")] = None,
) -> None:
    """Convert a directory of meshes and HDRIs into an asset source in Kubric's format."""
    with show_progress() as progress:
        result = mvkubric.import_assets(directory, out, name=name, license=license, progress=progress)
    print_skipped(result.skipped)
    print(f"{result.manifest} lists {len(result.ids):,} assets; {len(result.skipped):,} files were skipped.")
    print(f"This run added {len(result.added):,}, updated {len(result.updated):,} and removed {len(result.removed):,}.")
    print("Contact sheets:", *result.sheets, sep="\n")

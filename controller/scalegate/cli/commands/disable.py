"""`scalegate disable`."""

from scalegate.cli.files import Files, print_manifests


def command(files: Files) -> None:
    """Take the extension out of manifests again.

    It prints them as they were before `enable`. Pipe the result to `kubectl apply -f -`.
    """
    from scalegate.manifests.enabling.documents import disable_documents
    from scalegate.manifests.reading import read_documents

    warnings: list[str] = []
    print_manifests(disable_documents(read_documents(files), warnings.append), warnings)

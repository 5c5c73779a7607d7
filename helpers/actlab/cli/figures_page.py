def update_docs() -> None:
    pass

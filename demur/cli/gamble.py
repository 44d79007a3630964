def gamble() -> None:
    pass

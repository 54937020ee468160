def build_image() -> int:
    return 0

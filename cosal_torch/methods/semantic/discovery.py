def discover_objects(*a):
    return []

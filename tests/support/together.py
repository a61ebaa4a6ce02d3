from concurrent.futures import ThreadPoolExecutor


def start_together(stack, *servers):
    """Enters the context managers at once. `stack` leaves each that started, even if another did not."""
    with ThreadPoolExecutor(len(servers)) as threads:
        return list(threads.map(stack.enter_context, servers))

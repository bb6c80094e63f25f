"""A machine that forbids namespaces."""

from .basics import binary, need

AUTO = {"ARENITE_BACKEND": None}

# The limit belongs to the user namespace that is made here, and goes with it.
NO_NAMESPACES = 'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --ambient-caps=-all "$@"'


def restricted(host, *args, env=AUTO):
    """Calls arenite as in a default container, where no namespace can be made."""
    if host.is_root:
        wrapper = [need("setpriv"), "--bounding-set=-sys_admin"]
    else:
        wrapper = [need("unshare"), "--map-current-user", "--keep-caps", "sh", "-ec", NO_NAMESPACES, "sh"]
    return host.outside([*wrapper, binary(), *args], env)

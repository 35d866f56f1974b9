"""Tools that look at this machine: its load, processes, disks and network."""

from remit.core.tool import Tool
from remit.tools.ops.disks import disk_largest, disk_usage
from remit.tools.ops.network import network_check, network_dns, network_ports
from remit.tools.ops.system import (
    process_info,
    process_list,
    process_signal,
    system_info,
    system_load,
)

TOOLS: list[Tool] = [
    system_info,
    system_load,
    process_list,
    process_info,
    process_signal,
    disk_usage,
    disk_largest,
    network_check,
    network_ports,
    network_dns,
]

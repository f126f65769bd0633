"""The provisioner's process."""

import asyncio
import gc
import signal

import uvloop

from skillberth import install, logs
from skillberth.kube import Kube
from skillberth_provisioner.service import Service, Settings


async def main() -> None:
    settings = Settings()
    async with await Kube.connect(settings.namespace) as kube:
        service = Service(kube, settings, install.values())
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, service.drain)
        gc.freeze()  # what is imported lives for ever, and walking it would stall calls
        await service.run()


if __name__ == "__main__":
    logs.configure("provisioner")
    uvloop.run(main())

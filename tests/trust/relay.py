"""A thread that carries the packets between two endpoints on loopback, and may do anything to them."""

import select
import socket
import threading


class Relay:
    """`meddle(packet, to_listener)` yields (packet, to_listener) for all that is to be sent in its place."""

    def __init__(self, listener_port, meddle):
        self.front, self.back = (socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2))
        for end in (self.front, self.back):
            end.bind(("127.0.0.1", 0))
        self.address = self.front.getsockname()
        self.listener_port, self.dialler_port, self.meddle = listener_port, None, meddle
        self.stopping, self.thread = threading.Event(), threading.Thread(target=self.run)

    def send(self, packet, to_listener):
        end, port = (self.back, self.listener_port) if to_listener else (self.front, self.dialler_port)
        end.sendto(packet, ("127.0.0.1", port))

    def run(self):
        while not self.stopping.is_set():
            for end in select.select([self.front, self.back], [], [], 0.02)[0]:
                packet = end.recv(65536)
                self.dialler_port = self.dialler_port or int.from_bytes(packet[12:14])
                for each in self.meddle(packet, end is self.front):
                    self.send(*each)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.thread.join()
        self.front.close()
        self.back.close()

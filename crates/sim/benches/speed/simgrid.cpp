// The benchmark's jobs on SimGrid: one actor each, writing to one shared disk.
//
// Standard input gives the bandwidth and the horizon, then a line for each job: its start, compute
// time and bytes. It prints the phases that ended and the seconds that simulating took.
#include <chrono>
#include <iostream>
#include <simgrid/s4u.hpp>

namespace s4u = simgrid::s4u;

int main(int argc, char **argv) {
    s4u::Engine engine(&argc, argv);
    double bandwidth, horizon, start, compute, bytes;
    std::cin >> bandwidth >> horizon;
    auto *zone = s4u::create_full_zone("site");
    auto *host = zone->create_host("host", 1e9);
    auto *disk = host->create_disk("storage", bandwidth, bandwidth)->seal();
    host->seal();
    zone->seal();

    long phases = 0;
    while (std::cin >> start >> compute >> bytes)
        s4u::Actor::create("job", host, [=, &phases] {
            s4u::this_actor::sleep_for(start);
            for (;;) {
                s4u::this_actor::sleep_for(compute);
                disk->write(static_cast<sg_size_t>(bytes));
                phases++;
            }
        })->daemonize();
    s4u::Actor::create("horizon", host, [=] { s4u::this_actor::sleep_for(horizon); });

    auto began = std::chrono::steady_clock::now();
    engine.run();
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
    std::cout << phases << ' ' << took.count() << '\n';
}

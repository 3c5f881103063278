// Compiles each key once. Jobs that miss stand in a queue for their key: the first takes the store's lease and
// compiles, or waits for the coordinator that holds it, and the others wait for the first.
#pragma once

#include <deque>

#include "cache/entries/entries.hpp"
#include "cache/leases/store_calls.hpp"

namespace fxfarm::cache {

/// For use on one thread, which it never blocks.
class LeaseQueues {
 public:
  /// How long a dead coordinator holds up the others.
  static constexpr std::chrono::milliseconds lease_life{5000};
  /// Several renewals may be late before the lease is lost.
  static constexpr std::chrono::milliseconds renewal_interval{1000};

  using Answer = std::function<void(Found)>;

  LeaseQueues(StoreCalls& calls, const Executor& clock, std::chrono::seconds lease_deadline);

  void look_up(const Lookup& lookup, Answer answer);
  void publish(Publish request, std::function<void(Published)> answer);
  /// The job has ended. If it was first in its queue, the next takes over.
  void leave(const std::string& job);
  /// To be called several times a second unless `idle`. Each call asks once after leases that others hold.
  void tick();
  bool idle() const { return queues_.empty(); }

 private:
  enum class Phase {
    queued,     // for the job before it, or for its first read
    claiming,   // for the store to answer about the lease
    blocked,    // for another coordinator's lease to end
    compiling,  // it has been answered
  };
  struct Ticket {
    Lookup lookup;
    Answer answer;
    Phase phase = Phase::queued;
    bool waited = false;
    bool leased = false;
    StoreCalls::Failure store_failure;
    /// Of being blocked or of compiling.
    std::optional<Time> since;
    Time renewed;
  };
  using TicketPtr = std::shared_ptr<Ticket>;
  /// A namespace and a key.
  using QueueId = std::pair<std::string, std::string>;
  struct Claim;

  static QueueId queue_of(const Lookup& lookup) { return {lookup.access.name_space, lookup.key->digest}; }
  /// With `insist`, another's lease is past its deadline and counts for nothing.
  static Claim try_claim(const Records& records, const Lookup& lookup, bool insist);

  bool is_open(const TicketPtr& ticket) const;
  std::chrono::seconds deadline_of(const TicketPtr& ticket) const {
    return ticket->lookup.access.lease_deadline.value_or(lease_deadline_);
  }
  void join_queue(const TicketPtr& ticket);
  void claim(const TicketPtr& ticket);
  void settle_claim(const TicketPtr& ticket, const Claim& claim);
  void start_compile(const TicketPtr& ticket, Miss miss);
  void serve(const TicketPtr& ticket, const Outcome& outcome);
  void serve_queue(const QueueId& id, const Outcome& outcome, const StoreCalls::Failure& store_failure);
  void close(const TicketPtr& ticket);
  void advance(const QueueId& id);
  void renew(const TicketPtr& ticket);
  void release(const Lookup& lookup);

  StoreCalls& calls_;
  const Executor& clock_;
  std::chrono::seconds lease_deadline_;
  /// By job.
  std::map<std::string, TicketPtr> tickets_;
  std::map<QueueId, std::deque<TicketPtr>> queues_;
};

}  // namespace fxfarm::cache

#include "cache/leases/queues.hpp"

#include "cache/entries/variants.hpp"

namespace fxfarm::cache {
namespace {

using Failure = StoreCalls::Failure;
constexpr std::chrono::milliseconds ended{0};

std::string lease_name(const Records& records, const Lookup& lookup) {
  return records.name(Kind::lease, lookup.key->digest);
}

}  // namespace

/// What the first in a queue learns from the store: an outcome, or that it is to compile, or neither.
struct LeaseQueues::Claim {
  bool leased = false;
  std::optional<Outcome> outcome;
  std::optional<Miss> miss;
  /// A store that is full or read-only still serves what it has.
  std::optional<std::string> refusal;
};

LeaseQueues::LeaseQueues(StoreCalls& calls, const Executor& clock, std::chrono::seconds lease_deadline)
    : calls_(calls), clock_(clock), lease_deadline_(lease_deadline) {}

void LeaseQueues::look_up(const Lookup& lookup, Answer answer) {
  leave(lookup.access.job);
  const auto ticket = std::make_shared<Ticket>(Ticket{lookup, std::move(answer)});
  tickets_[lookup.access.job] = ticket;
  const auto search = std::make_shared<Search>();
  calls_.call(
      lookup.access.name_space, [lookup, search](const Records& records) { *search = find_outcome(records, lookup); },
      [this, ticket, search](const Failure& failure) {
        if (!is_open(ticket)) return;
        ticket->store_failure = failure;
        if (!failure && search->outcome) return serve(ticket, *search->outcome);
        join_queue(ticket);
      });
}

void LeaseQueues::join_queue(const TicketPtr& ticket) {
  const QueueId id = queue_of(ticket->lookup);
  std::deque<TicketPtr>& queue = queues_[id];
  ticket->waited = !queue.empty();
  queue.push_back(ticket);
  advance(id);
}

void LeaseQueues::advance(const QueueId& id) {
  for (auto queue = queues_.find(id); queue != queues_.end(); queue = queues_.find(id)) {
    const TicketPtr first = queue->second.front();
    if (first->phase != Phase::queued) return;
    // Without a store the queue still works within this coordinator.
    first->store_failure ? start_compile(first, {Cause::store, ""}) : claim(first);
  }
}

LeaseQueues::Claim LeaseQueues::try_claim(const Records& records, const Lookup& lookup, bool insist) {
  Claim claim;
  const auto try_to_write = [&](const std::function<void()>& write) {
    try {
      if (!lookup.access.read_only && !claim.refusal) write();
    } catch (const ir::Error& error) {
      claim.refusal = error.what();
    }
  };
  Store& store = records.store();
  const std::string lease = lease_name(records, lookup);
  // Asked only once: a lease that ended between two answers would let this job compile without it.
  bool held_by_another = store.is_leased(lease);
  if (!held_by_another) {
    try_to_write([&] {
      claim.leased = store.acquire(lease, lookup.access.job, lease_life);
      held_by_another = !claim.leased;
    });
  }
  // After the lease, since a holder stores its entry before it lets go.
  Search search = find_outcome(records, lookup);
  claim.outcome = std::move(search.outcome);
  if (claim.outcome || (held_by_another && !insist)) return claim;

  const Diagnosis diagnosis = diagnose(records, lookup, std::move(search.obstacle));
  claim.miss = diagnosis.miss;
  try_to_write([&] { note_miss(records, *lookup.key, diagnosis); });
  return claim;
}

void LeaseQueues::claim(const TicketPtr& ticket) {
  ticket->phase = Phase::claiming;
  const bool insist = ticket->since && clock_.now() - *ticket->since > deadline_of(ticket) + lease_life;
  const auto claim = std::make_shared<Claim>();
  calls_.call(
      ticket->lookup.access.name_space,
      [lookup = ticket->lookup, insist, claim](const Records& records) { *claim = try_claim(records, lookup, insist); },
      [this, ticket, claim](const Failure& failure) {
        ticket->store_failure = failure;
        settle_claim(ticket, failure ? Claim{} : *claim);
      });
}

void LeaseQueues::settle_claim(const TicketPtr& ticket, const Claim& claim) {
  if (!is_open(ticket)) {
    if (claim.leased) release(ticket->lookup);
    return;
  }
  const QueueId id = queue_of(ticket->lookup);
  ticket->leased = claim.leased;
  if (claim.outcome) {
    serve_queue(id, *claim.outcome, std::nullopt);
  } else if (claim.miss || ticket->store_failure) {
    if (claim.refusal) ticket->store_failure = calls_.note_failure(*claim.refusal);
    start_compile(ticket, claim.miss.value_or(Miss{Cause::store, ""}));
  } else {
    ticket->phase = Phase::blocked;
    ticket->waited = true;
    if (!ticket->since) ticket->since = clock_.now();
  }
  advance(id);
}

void LeaseQueues::start_compile(const TicketPtr& ticket, Miss miss) {
  ticket->phase = Phase::compiling;
  ticket->since = ticket->renewed = clock_.now();
  // What a read-only client compiles is its own, so nobody waits for it.
  if (ticket->lookup.access.read_only) close(ticket);
  ticket->answer({.miss = std::move(miss), .store_failure = ticket->store_failure});
}

void LeaseQueues::publish(Publish request, std::function<void(Published)> answer) {
  const auto shared = std::make_shared<const Publish>(std::move(request));
  const auto finish = [this, shared, answer = std::move(answer)](const Failure& failure) {
    const QueueId id = queue_of(shared->lookup);
    const auto own = tickets_.find(shared->lookup.access.job);
    if (own != tickets_.end() && queue_of(own->second->lookup) == id) close(TicketPtr(own->second));
    serve_queue(id, shared->outcome, failure);
    advance(id);
    answer({failure});
  };
  if (!shared->keep) return finish(std::nullopt);
  const std::string& name_space = shared->lookup.access.name_space;
  const auto keep = [shared](const Records& records) {
    if (shared->is_new_key) keep_description(records, shared->lookup);
    keep_outcome(records, shared->lookup, shared->outcome);
  };
  calls_.call(name_space, keep, finish);
}

void LeaseQueues::serve_queue(const QueueId& id, const Outcome& outcome, const Failure& store_failure) {
  const auto queue = queues_.find(id);
  if (queue == queues_.end()) return;
  for (const TicketPtr& ticket : std::deque(queue->second)) {
    if (ticket->phase == Phase::compiling || broken_guard(outcome.variant, ticket->lookup.program->symbols)) continue;
    if (!ticket->store_failure) ticket->store_failure = store_failure;
    serve(ticket, outcome);
  }
}

void LeaseQueues::serve(const TicketPtr& ticket, const Outcome& outcome) {
  close(ticket);
  ticket->answer({.outcome = outcome, .waited = ticket->waited, .store_failure = ticket->store_failure});
  if (ticket->store_failure || !outcome.artifact) return;
  calls_.call(ticket->lookup.access.name_space,
              [key = ticket->lookup.key, counter = ticket->waited ? Counter::joined : Counter::hits](
                  const Records& records) { note_use(records, *key, counter); });
}

void LeaseQueues::leave(const std::string& job) {
  const auto found = tickets_.find(job);
  if (found == tickets_.end()) return;
  const TicketPtr ticket = found->second;
  close(ticket);
  advance(queue_of(ticket->lookup));
}

bool LeaseQueues::is_open(const TicketPtr& ticket) const {
  const auto found = tickets_.find(ticket->lookup.access.job);
  return found != tickets_.end() && found->second == ticket;
}

void LeaseQueues::close(const TicketPtr& ticket) {
  tickets_.erase(ticket->lookup.access.job);
  if (ticket->leased) release(ticket->lookup);
  const auto queue = queues_.find(queue_of(ticket->lookup));
  if (queue == queues_.end()) return;
  std::erase(queue->second, ticket);
  if (queue->second.empty()) queues_.erase(queue);
}

void LeaseQueues::renew(const TicketPtr& ticket) {
  ticket->renewed = clock_.now();
  calls_.call(
      ticket->lookup.access.name_space,
      [lookup = ticket->lookup](const Records& records) {
        records.store().renew(lease_name(records, lookup), lookup.access.job, lease_life);
      },
      // If the release overtook it on another thread, it has taken the lease again.
      [this, ticket](const Failure&) {
        if (!is_open(ticket)) release(ticket->lookup);
      });
}

void LeaseQueues::release(const Lookup& lookup) {
  calls_.call(lookup.access.name_space, [lookup](const Records& records) {
    records.store().renew(lease_name(records, lookup), lookup.access.job, ended);
  });
}

void LeaseQueues::tick() {
  std::vector<TicketPtr> firsts;
  for (const auto& [id, queue] : queues_) firsts.push_back(queue.front());
  const Time now = clock_.now();
  for (const TicketPtr& first : firsts) {
    if (first->phase == Phase::blocked) claim(first);
    if (first->phase != Phase::compiling) continue;
    if (now - *first->since > deadline_of(first)) {
      leave(first->lookup.access.job);  // It goes on, and may still publish.
    } else if (first->leased && now - first->renewed >= renewal_interval) {
      renew(first);
    }
  }
}

}  // namespace fxfarm::cache

// Lets a job be written top to bottom: it suspends at `co_await`, and holds no thread while it waits.
//
// GCC 12 destroys the members of a braced temporary twice if it stands inside a `co_await` expression, so messages
// are always named variables.
#pragma once

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

namespace fxfarm::actors {

template <class T>
struct FutureState {
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value;
  std::exception_ptr error;
  std::coroutine_handle<> waiter = std::noop_coroutine();
};

template <class T>
struct ReturnsInto {
  std::shared_ptr<FutureState<T>> state = std::make_shared<FutureState<T>>();
  void return_value(T value) { state->value = std::move(value); }
};

template <>
struct ReturnsInto<void> {
  std::shared_ptr<FutureState<void>> state = std::make_shared<FutureState<void>>();
  void return_void() { state->value.emplace(); }
};

/// The result of a coroutine or of a `Promise`, for use on one thread. A coroutine starts at once, and destroying its
/// future cancels it.
template <class T>
class [[nodiscard]] Future {
 public:
  struct promise_type : ReturnsInto<T> {
    struct ResumeWaiter : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
        return self.promise().state->waiter;
      }
    };
    Future get_return_object() { return Future(this->state, std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_never initial_suspend() const { return {}; }
    ResumeWaiter final_suspend() const noexcept { return {}; }
    void unhandled_exception() { this->state->error = std::current_exception(); }
  };

  explicit Future(std::shared_ptr<FutureState<T>> state, std::coroutine_handle<> frame = {})
      : state_(std::move(state)), frame_(frame) {}
  Future(Future&& other) noexcept : state_(std::move(other.state_)), frame_(std::exchange(other.frame_, {})) {}
  Future& operator=(Future&&) = delete;
  ~Future() {
    if (state_) state_->waiter = std::noop_coroutine();
    if (frame_) frame_.destroy();
  }

  bool await_ready() const { return state_->value || state_->error; }
  void await_suspend(std::coroutine_handle<> waiter) const { state_->waiter = waiter; }
  T await_resume() const {
    if (state_->error) std::rethrow_exception(state_->error);
    if constexpr (!std::is_void_v<T>) return std::move(*state_->value);
  }

 private:
  std::shared_ptr<FutureState<T>> state_;
  std::coroutine_handle<> frame_;
};

/// Settling it resumes whoever awaits its future.
template <class T>
class Promise {
 public:
  Future<T> future() const { return Future<T>(state_); }

  void deliver(T value) const {
    state_->value = std::move(value);
    state_->waiter.resume();
  }

  template <class Exception>
  void fail(const Exception& exception) const {
    state_->error = std::make_exception_ptr(exception);
    state_->waiter.resume();
  }

 private:
  std::shared_ptr<FutureState<T>> state_ = std::make_shared<FutureState<T>>();
};

}  // namespace fxfarm::actors

#include "measure/worker.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "base/text.hpp"
#include "measure/check.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr int kChildSocket = 3;

/// A peer that is gone shows when its answer is read.
void send_message(int socket, const json& message) {
  const std::string line = message.dump(-1, ' ', false, json::error_handler_t::replace) + '\n';
  for (std::size_t sent = 0; sent < line.size();) {
    const ssize_t count = send(socket, &line[sent], line.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) {
      return;
    }
    sent += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
}

/// Nothing if the peer is gone or the deadline passes. The peer sends no second line before it gets an answer.
std::optional<json> receive_message(int socket, Clock::time_point deadline) {
  constexpr int kPollMilliseconds = 100;
  std::string line;
  std::array<char, BUFSIZ> chunk{};
  while (!line.ends_with('\n')) {
    pollfd readable{.fd = socket, .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, kPollMilliseconds) > 0) {
      const ssize_t count = recv(socket, chunk.data(), chunk.size(), 0);
      if (count <= 0) {
        return std::nullopt;
      }
      line.append(chunk.data(), static_cast<std::size_t>(count));
    } else if (Clock::now() >= deadline) {
      return std::nullopt;
    }
  }
  return json::parse(line);
}

/// Errors that are not listed, such as a lack of memory, may be gone next time.
bool is_kernels_fault(std::string_view message) {
  constexpr std::array kCauses{"ILLEGAL_ADDRESS",         "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE",
                               "ILLEGAL_INSTRUCTION",     "INVALID_PC",         "HARDWARE_STACK_ERROR",
                               "LAUNCH_OUT_OF_RESOURCES", "LAUNCH_FAILED",      "ASSERT"};
  return std::ranges::any_of(
      kCauses, [&](const char* cause) { return base::contains(message, std::string("CUDA_ERROR_") + cause); });
}

json reply_to(const json& request, const std::function<json(const json&)>& answer) {
  try {
    json result = answer(request);
    return {{"result", std::move(result)}};
  } catch (const ReferenceError& error) {
    return {{"error", error.what()}, {"kind", "reference"}};
  } catch (const InputError& error) {
    return {{"error", error.what()}, {"kind", "input"}};
  } catch (const WrongResultError& error) {
    return {{"error", error.what()}, {"kind", "wrong"}};
  } catch (const std::exception& error) {
    return {{"error", error.what()}, {"kind", is_kernels_fault(error.what()) ? "fault" : "other"}};
  }
}

json result_of(const json& reply) {
  if (!reply.contains("error")) return reply.at("result");
  const std::string message = reply.at("error");
  if (reply.at("kind") == "reference") throw ReferenceError(message);
  if (reply.at("kind") == "input") throw InputError(message);
  if (reply.at("kind") == "wrong") throw WrongResultError(message);
  if (reply.at("kind") == "fault") throw FaultError(message);
  throw Error(message);
}

}  // namespace

Worker::Worker(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error(fmt::format("cannot start the worker process: {}.", std::generic_category().message(errno)));
  }
  socket_.reset(ends[0]);
  const base::Descriptor childs_end(ends[1]);
  child_.emplace(std::move(command), std::initializer_list<base::Process::Redirect>{{kChildSocket, childs_end.get()},
                                                                                    {STDOUT_FILENO, STDERR_FILENO}});
}

json Worker::ask(const json& request, std::optional<std::chrono::seconds> limit) {
  const Clock::time_point deadline = limit ? Clock::now() + *limit : Clock::time_point::max();
  send_message(socket_.get(), request);
  if (const auto reply = receive_message(socket_.get(), deadline)) return result_of(*reply);
  const bool late = limit && Clock::now() >= deadline;
  const base::Exit exit = child_->kill();
  if (late) throw TimeLimitError(fmt::format("ran past the time limit of {} s", limit->count()));
  if (exit.signal == 0) throw Error(fmt::format("the worker process exited with status {}", exit.status));
  const std::string death = fmt::format("the worker process died of signal {}", exit.signal);
  if (std::ranges::count(std::array{SIGSEGV, SIGFPE, SIGILL}, exit.signal) > 0) throw FaultError(death);
  throw Error(death);
}

void serve(const std::function<json(const json& request)>& answer) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (const auto request = receive_message(kChildSocket, Clock::time_point::max())) {
    send_message(kChildSocket, reply_to(*request, answer));
  }
}

}  // namespace ridgeline::measure
